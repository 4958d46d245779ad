"""Which code a run is, and which task."""

import importlib
import shutil
import sys
from argparse import Namespace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import axiomrl
from axiomrl.experiment.sweeps.one_code import OneCode
from axiomrl.experiment.sweeps.spec import Spec
from axiomrl.experiment.sweeps.sweep import sweep
from axiomrl.experiment.sweeps.trials import SeedRun, Trial
from axiomrl.storage.changes import task_began
from axiomrl.storage.folder import read_lines
from axiomrl.usercode.fingerprints import differing, fingerprints, mark_of_source
from axiomrl.usercode.objects import path_of
from tests.experiment.test_record import printed

TINY = {"serial": True, "device": "cpu", "num_envs": 2, "rollout": 4, "hidden": 4, "total_steps": 8}
ENV = """import gymnasium as gym, numpy as np
{top}
class Pay(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {{}}
    def step(self, action):
        {step}
        return np.zeros(1, np.float32), float(PAY), True, False, {{}}
"""
NET = """import torch
class Net(torch.nn.Linear):
    def __init__(self, shape):
        from utils import WIDTH
        super().__init__(shape[0], WIDTH)
    def forward(self, rows):
        from utils import SHIFT
        return super().forward(rows) + SHIFT
"""
HACK = "import sys, pathlib; sys.path.insert(0, str(pathlib.Path(__file__).parents[1]))"
# By the way of importing: the env's file, what it says at its top and in a step, and the file with the pay.
LAYOUTS = {
    "helper": ("env.py", "from consts import PAY", "", "consts.py"),
    "in a step": ("env.py", "", "from consts import PAY", "consts.py"),
    "no __init__": ("env.py", "from lib.consts import PAY", "", "lib/consts.py"),
    "importlib": ("env.py", "import importlib; PAY = importlib.import_module('dyn').PAY", "", "dyn.py"),
    "sys.path": ("envs/env.py", f"{HACK}\nfrom common import PAY", "", "common.py"),
}


def put(file, text):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(text)


def project(folder, pay, layout="helper"):
    env, top, step, helper = LAYOUTS[layout]
    put(f"{folder}/{env}", ENV.format(top=top, step=step))
    put(f"{folder}/{helper}", f"PAY = {pay}")
    return f"{folder}/{env}:Pay"


def train(run_dir="run", **settings):
    return axiomrl.train(run_dir=run_dir, **TINY | settings)


def changed(run="run"):
    return [line["setting"] for line in read_lines(Path(run, "changes.jsonl")) if " of " in line["setting"]]


def features(run):

    return axiomrl.load(run).policy.actor.encoder.network(torch.zeros(1, 1))[0].tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.thorough
def test_each_run_in_a_process_has_its_own_files_also_when_they_are_gone(layout):
    for pay in (1, 2):
        assert train(f"runs/{pay}", env=project(f"src/{pay}", pay, layout)).episode_return == pay
    assert [result["mean_return"] for result in axiomrl.evaluate("runs", 1)] == [1, 2]
    shutil.rmtree("src")
    assert [result["mean_return"] for result in axiomrl.evaluate("runs", 1)] == [1, 2]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.thorough
def test_an_edit_of_any_loaded_file_is_a_new_task(layout):
    train(env=project("src", 9, layout))
    with pytest.raises(axiomrl.SettingsError, match="the code of --env was edited since"):
        train(env=project("src", 1, layout))
    steps = train(total_steps=240).steps
    best = axiomrl.evaluate("run", 1, best=True)
    assert changed() == ["code of env"] and (best["steps"], best["mean_return"]) == (steps, 1)


@pytest.mark.thorough
def test_comments_callbacks_and_files_that_were_not_loaded_leave_the_task_alone():
    put("src/keys.py", "KEY = 1")
    put("src/report.py", "def report(run, metrics): pass")
    env = project("src", 1)
    put("src/consts.py", "PAY = 1\nif __name__ == '__main__':\n    import keys")
    Path("src/consts.py").chmod(0o600)
    train(env=env, callbacks="src/report.py:report")
    modes = {file.name: file.stat().st_mode & 0o77 for file in Path("run/code").rglob("*.py")}
    assert modes.keys() == {"env.py", "consts.py", "report.py"} and not modes["consts.py"]
    put("src/consts.py", "'''The pay.'''\nPAY = (1)  # a step\nif __name__ == '__main__':\n    import keys")
    put("src/report.py", "def report(run, metrics): return None")
    put("src/keys.py", "KEY = 2")
    train(total_steps=16)
    assert changed() == ["code of callbacks"] and not list(Path("run/checkpoints").glob("best-*"))


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_the_entry_point_of_a_registered_id_is_kept():
    put("paying/__init__.py", "import gymnasium\ngymnasium.register('Pay-v0', 'paying.envs:Pay')")
    put("paying/envs.py", ENV.format(top="PAY = 7", step=""))
    train(env="paying:Pay-v0")
    shutil.rmtree("paying")
    train("between")
    assert "paying" not in sys.modules
    assert axiomrl.evaluate("run", 1)["mean_return"] == 7
    assert train("again", config="run/config.yaml").episode_return == 7


@pytest.mark.thorough
def test_a_network_is_built_from_the_runs_copy_beside_an_env_with_a_file_of_the_same_name():
    put("e/env.py", ENV.format(top="", step="from utils import PAY"))
    put("e/utils.py", "PAY = 3")
    put("n/net.py", NET)
    put("n/utils.py", "WIDTH, SHIFT = 2, 0")
    assert train(env="e/env.py:Pay", encoder="n/net.py:Net", lr=1e-12).episode_return == 3
    trained = features("run")
    put("n/utils.py", "WIDTH, SHIFT = 2, 50")
    assert features("run") == trained
    train(total_steps=16)
    train("child", env="e/env.py:Pay", init_from="run", lr=1e-12)
    train("edited", env="e/env.py:Pay", init_from="run", encoder="n/net.py:Net", lr=1e-12)
    assert features("run") == pytest.approx(trained) == features("child") and not changed()
    assert features("edited") == pytest.approx([value + 50 for value in trained])
    shutil.rmtree("run/code")
    with pytest.raises(axiomrl.SettingsError, match=r"utils\.py\) has changed.*copy is missing"):
        axiomrl.load("run")


OWN = """import axiomrl.algorithms, axiomrl.models
class Network(axiomrl.models.ActorCriticPolicy):
    kind, edition = "mine", {0}
class Mine(axiomrl.algorithms.PPO):
    network = Network
"""


@pytest.mark.thorough
def test_an_algorithms_own_network_stays_as_it_was_trained():
    put("mine.py", OWN.format(1))
    train(algo="mine.py:Mine")
    for edition in (2, 3):
        put("mine.py", OWN.format(edition))
        train(total_steps=edition * 8)
        assert axiomrl.load("run").policy.edition == 1
    assert changed() == ["code of algo"] * 2


@pytest.mark.thorough
def test_a_module_that_was_edited_after_the_script_imported_it_is_read_again(monkeypatch):
    monkeypatch.syspath_prepend("src")
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    put("src/early.py", ENV.format(top="PAY = 1", step=""))
    env = importlib.import_module("early").Pay
    put("src/early.py", ENV.format(top="PAY = 20", step=""))
    assert train(env=env).episode_return == 20


@pytest.mark.parametrize("serial", [True, pytest.param(False, marks=pytest.mark.thorough)])
def test_an_edit_during_a_start_reaches_none_of_its_processes(serial):
    class Edit(axiomrl.Callback):
        def on_report(self, run, metrics):
            put("src/consts.py", "PAY = 500")
            Path("src/env.py").unlink(missing_ok=True)

    settings = {"eval_every": 1000, "eval_episodes": 1, "num_workers": 1}
    run = train(env=project("src", 1, "in a step"), callbacks=Edit(), serial=serial, **settings)
    assert [line["mean_return"] for line in read_lines(run.dir / "evaluations.jsonl")] == [1]
    assert {file.read_text() for file in run.dir.glob("code/*/consts.py")} == {"PAY = 1"}


@pytest.mark.thorough
def test_another_teacher_is_a_change_and_a_moved_one_is_not():
    train("teacher")
    train(algo="dagger", teacher="teacher")
    shutil.move("teacher", "moved")
    train(total_steps=40, teacher="moved")
    assert not changed()
    shutil.rmtree("moved")
    train("moved", seed=1)
    train(total_steps=80)
    assert changed() == ["content of teacher"]


@pytest.mark.parametrize("setting", ["teacher", "dataset", "imitate"])
def test_what_is_known_by_its_content_changes_the_task_by_that_and_not_by_its_path(setting):
    def began(name, old, new):
        return task_began([{"steps": 5, "setting": name, "old": old, "new": new}])

    assert began(setting, "here", "there") == -1
    assert began(setting, None, "there") == began(f"content of {setting}", "a", "b") == 5


def test_compare_tells_versions_of_a_file_apart(capsys):
    for seed, pay in enumerate((2, 2, 1)):
        train(f"runs/{seed}", env=project("src", pay), seed=seed)
    assert sorted(row["runs"] for row in printed(capsys, "compare", "runs")["settings"]) == [1, 2]


@pytest.mark.thorough
def test_compare_tells_apart_what_a_scripts_class_refers_to_but_for_the_seed(capsys):
    for seed, pay in enumerate((2, 2, 1)):
        script = {"__name__": "__main__", "SEED": seed}
        exec(ENV.format(top=f"def pay(): return {pay}", step="PAY = pay() + 0 * SEED"), script)
        train(f"runs/{seed}", env=script["Pay"], seed=seed)
    assert sorted(row["runs"] for row in printed(capsys, "compare", "runs")["settings"]) == [1, 2]


def marks(code, **scope):
    return fingerprints({"env": [path_of(eval(code, {"__name__": "__main__", **scope}))]})


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("lambda: args.size", Namespace),
        ("lambda own=args: own.size", Namespace),
        ("(lambda own: lambda: [own.size for _ in 'a'])(args)", Namespace),
        ("lambda: args.size", lambda **fields: type("Settings", (), fields)),
        ("lambda: args['size']", dict),
        ("lambda: args.get('size', 1)", dict),
    ],
)
def test_only_the_fields_that_an_object_reads_are_marked(code, kind):
    first, longer, larger = (
        marks(code, args=kind(size=size, steps=steps)) for size, steps in [(3, 1), (3, 2), (9, 1)]
    )
    assert not differing(first, longer) and differing(first, larger)


def test_values_of_any_plain_kind_are_marked(monkeypatch):
    monkeypatch.syspath_prepend("src")
    put(
        "src/kinds.py",
        "import enum\nclass Level(enum.Enum): A, B = 3, 9\nclass Own:\n def __init__(s, n): s.n = n",
    )
    kinds = importlib.import_module("kinds")
    for kind in (np.int64, lambda n: Path(str(n)), kinds.Level, kinds.Own, lambda n: Namespace(size=n)):
        first, same, other = (marks("lambda: print(v)", v=kind(n)) for n in (3, 3, 9))
        assert first == same and differing(first, other)


def test_an_encoder_that_takes_all_arguments_resumes_as_it_was_trained():
    def network(shape, given):
        return torch.nn.Sequential(torch.nn.Linear(shape[0], 2), torch.nn.LeakyReLU(given.slope))

    for steps, slope in ((8, 0.1), (80, 0.5)):
        args = Namespace(steps=steps, slope=slope)
        train(encoder=lambda shape, args=args: network(shape, args), total_steps=steps)
    assert axiomrl.load("run").policy.actor.encoder.network[1].negative_slope == 0.1 and not changed()
    with pytest.raises(axiomrl.SettingsError, match="not the one that the weights"):
        train(encoder=lambda shape: torch.nn.Linear(shape[0], 2), total_steps=160)


def test_a_finished_run_is_refused_for_an_object_that_makes_another_task():
    args = Namespace(size=3, name="a")
    settings = {"env": lambda: gym.make("CartPole-v1", max_episode_steps=args.size)}
    train(**settings)
    args.name = "b"
    train(**settings)
    args.size = 9
    with pytest.raises(axiomrl.SettingsError, match="the code of --env was edited since"):
        train(**settings)


def test_a_new_run_takes_the_copy_of_an_env_that_is_gone():
    train(env=project("src", 7))
    shutil.rmtree("src")
    shutil.move("run", "moved")
    assert train("child", init_from="moved").episode_return == 7
    shutil.rmtree("moved")
    assert axiomrl.evaluate("child", 1)["mean_return"] == 7


def test_what_a_file_does_only_as_a_script_is_not_marked():
    guarded = b'if __name__ == "__main__": a = %d\nelse: a = %d'
    assert (
        mark_of_source(guarded % (1, 1))
        == mark_of_source(guarded % (2, 1))
        != mark_of_source(guarded % (1, 2))
    )


def test_a_sweep_refuses_an_edit_of_its_code():
    trials = [Trial.open(Path(), number, {"lr": number}, {}) for number in range(2)]
    train("trial-0/seed-0", env=project("src", 1))
    code = OneCode()
    code.check_runs(trials[0], [SeedRun(trials[0].dir, 0)])
    code.check_files()
    train("trial-1/seed-0", env=project("src", 2))
    with pytest.raises(axiomrl.SettingsError, match=r"consts\.py was edited since"):
        code.check_files()
    with pytest.raises(axiomrl.SettingsError, match=r"trial-1/seed-0 trained with another .*consts\.py"):
        code.check_runs(trials[1], [SeedRun(trials[1].dir, 0)])


@pytest.mark.thorough
def test_a_grid_gains_no_value_after_an_edit():
    sweep(Spec(dir="s", settings=TINY | {"env": project("src", 1)}, grid={"lr": [0.1]}))
    with pytest.raises(axiomrl.SettingsError, match=r"consts\.py was edited since"):
        sweep(Spec(dir="s", settings=TINY | {"env": project("src", 2)}, grid={"lr": [0.1, 0.2]}))
