"""`axiomrl push` and hf://NAME, with the real huggingface_hub and a stand-in for the Hub."""

import io
import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import yaml
from gymnasium.envs.classic_control import CartPoleEnv
from markdown_it import MarkdownIt

import axiomrl
from axiomrl import RunError, SettingsError
from axiomrl.cli.flags import parse_flags
from tests.commands import axiomrl_command
from tests.running import BIN, ROOT, SMALL, checkpoint_steps, latest_checkpoint, train_serially

QUICK = {"minibatches": 1, "epochs": 1, "hidden": 4, "total_steps": 64}
OWN = """
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from helpers_of_own import WIDTH

def pole(**kwargs):
    open("env was made", "w").close()
    return CartPoleEnv()

def encoder(shape, **kwargs):
    return torch.nn.Linear(shape[0], WIDTH)
"""


def train(**settings):
    return train_serially(**QUICK | settings)


def push(*arguments):
    axiomrl_command("push", *arguments)


def weights(run, **options):
    return [tensor.tolist() for tensor in axiomrl.load(run, **options).policy.state_dict().values()]


def train_own(**settings):
    """A run of files in a folder of their own."""
    Path("project").mkdir(exist_ok=True)
    Path("project/own.py").write_text(OWN)
    Path("project/helpers_of_own.py").write_text("WIDTH = 3\n")
    run = train(**{"env": "project/own.py:pole", "encoder": "project/own.py:encoder"} | settings)
    Path("env was made").unlink()
    return run


def files_of(run):
    files = (file for file in Path(run).rglob("*") if file.is_file())
    return {str(file.relative_to(run)): file.read_bytes() for file in files}


def card_of(hub, name="me/pole"):
    _, metadata, text = hub.files(name)["README.md"].decode().split("---\n", 2)
    return yaml.safe_load(metadata), text


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run whose best checkpoint, of its first 320 steps, is not its latest."""
    folder = tmp_path_factory.mktemp("trained") / "run"
    train(run_dir=folder, total_steps=320)
    best = (folder / "checkpoints/best.pt").read_bytes()
    train(run_dir=folder, total_steps=384, lr=0.01)
    (folder / "checkpoints/best.pt").write_bytes(best)
    return folder


@pytest.fixture
def pushed(hub, trained):
    push(trained, "me/pole")
    return "hf://me/pole"


def test_a_pushed_policy_acts_and_scores_as_its_run_does_at_its_latest_and_its_best(pushed, trained, capsys):
    assert weights(pushed) == weights(trained) != weights(trained, best=True)
    assert weights(pushed, best=True) == weights(trained, best=True)
    for spelling in (Path(pushed), "hf://pole", f"{pushed}/", f"{pushed}@main"):
        assert weights(spelling) == weights(trained)
    assert weights(f"{pushed}/checkpoints/best.pt") == weights(trained, best=True)
    capsys.readouterr()
    axiomrl_command("eval", pushed, "--json", "--episodes", 2)
    assert json.loads(capsys.readouterr().out) == axiomrl.evaluate(trained, 2)
    returns = [[row["episode_return"] for row in axiomrl.read_metrics(run)] for run in (pushed, trained)]
    assert returns[0] == returns[1]


@pytest.mark.thorough
def test_a_new_run_takes_its_weights_its_teacher_or_its_settings_from_the_hub(pushed, trained):
    lent = [train(init_from=run, run_dir=name).dir for name, run in {"a": pushed, "b": trained}.items()]
    assert weights(lent[0]) == weights(lent[1])
    taught = [
        train(algo="dagger", teacher=run, run_dir=name) for name, run in {"c": pushed, "d": trained}.items()
    ]
    assert weights(taught[0]) == weights(taught[1])
    assert latest_checkpoint("c")["config"]["teacher"] == pushed
    axiomrl.train(parse_flags(["--config", pushed, "--total-steps", "32", "--run-dir", "e"]))
    assert latest_checkpoint("e")["config"] == latest_checkpoint(trained)["config"] | {"total_steps": 32}


def test_nothing_is_written_to_the_hub_but_by_push_and_a_download_does_not_resume(hub, pushed, trained):
    hub.received.clear()
    for write in (
        lambda: train(run_dir=pushed),
        lambda: axiomrl.train(parse_flags(["--run-dir", pushed])),
        lambda: axiomrl.evaluate(trained, 1, csv=f"{pushed}/scores.csv"),
    ):
        with pytest.raises(SettingsError, match=r"hf://me/pole\S* is on the Hub, but this needs a path"):
            write()
    assert not hub.received and not list(Path().iterdir())
    for name, content in hub.files("me/pole").items():
        Path("clone", name).parent.mkdir(parents=True, exist_ok=True)
        Path("clone", name).write_bytes(content)
    with pytest.raises(SettingsError, match="cannot resume; start from it with --init-from"):
        train(run_dir="clone", total_steps=1000)


def test_no_byte_that_is_sent_holds_a_path_a_secret_or_a_machines_name(hub, trained, tmp_path, monkeypatch):
    monkeypatch.setenv("POLE_TOKEN", "hush-variable")
    kwargs = {"key": "hush-key", "token": "${POLE_TOKEN}", "map": str(tmp_path / "map.txt"), "size": 3}
    shutil.copytree(trained, "hush-folder/origin")
    lending = {"init_from": "hush-folder/origin", "init_parts": "all"}
    train_own(env_kwargs=kwargs | {"key": "hush-before"}, **lending)
    train(env_kwargs=kwargs, total_steps=128, callbacks=[lambda run, metrics, key="hush-pickle": None])
    stored = latest_checkpoint("run")
    stored["counters"]["node_steps"] = {"hush-host": 1}
    stored["config"] |= {"ray": "hush-head:6379", "wandb": "hush-project"}
    stored["envs"] = [torch.tensor(list(b"hush-env-state"), dtype=torch.uint8)]
    stored["algorithms"][0]["note"] = "hush-algorithm-state"
    torch.save(stored, f"run/checkpoints/step-{checkpoint_steps('run')[-1]}.pt")
    with Path("run/metrics.jsonl").open("a") as metrics:
        metrics.write('{"steps": 1, "node/hush-host/steps": 1, "note": "hush-metric"}\n')

    push("run", "me/pole", "--with-code")
    sent = b"".join([*hub.received, *hub.files("me/pole").values()])
    for private in ("hush", str(tmp_path.parent), str(ROOT), *stored["signatures"]):
        assert private.encode() not in sent
    public = {"key": "<withheld>", "token": "${POLE_TOKEN}", "map": "<withheld>", "size": 3}
    assert yaml.safe_load(hub.files("me/pole")["config.yaml"])["env_kwargs"] == public
    for name, content in hub.files("me/pole").items():
        if name.endswith(".pt"):
            (state,) = torch.load(io.BytesIO(content), weights_only=True)["algorithms"]
            assert state.keys() == {"kind", "policy", "private"}


def test_code_is_pushed_only_if_asked_for_and_runs_only_with_trust_also_for_its_author(hub, monkeypatch):
    run = train_own()
    expected = weights(run)
    push(run.dir, "me/bare")
    push(run.dir, "me/whole", "--with-code")
    assert not any(b"WIDTH" in content for content in hub.files("me/bare").values())
    assert "--encoder own.py:encoder is not in the repository" in card_of(hub, "me/bare")[1]
    for opening in (axiomrl.load, axiomrl.evaluate, lambda name: train(init_from=name, run_dir="new")):
        with pytest.raises(SettingsError, match=r"^hf://me/whole would run code .* --trust-code"):
            opening("hf://me/whole")
    assert not Path("env was made").exists()
    with pytest.raises(SettingsError, match=r"there is no file .*own\.py"):
        axiomrl.load("hf://me/bare", trust_code=True)
    with monkeypatch.context() as patch:
        patch.chdir("project")
        assert weights("hf://me/bare", trust_code=True) == expected

    shutil.rmtree("project")
    assert weights("hf://me/whole", trust_code=True) == expected
    assert axiomrl.evaluate("hf://me/whole", 1, trust_code=True)["episodes"] == 1
    assert Path("env was made").exists()
    tuned = train(init_from="hf://me/whole", trust_code=True, run_dir="tuned")
    assert axiomrl.evaluate(tuned, 1)["steps"] == tuned.steps


def test_a_download_is_never_the_users_own_even_with_the_users_signatures(hub):
    files = files_of(train_own().dir)
    hub.put("other/copy", files)
    hub.put("other/settings", {"config.yaml": files["config.yaml"] + b"trust_code: true\n"})
    for opening in (
        lambda: axiomrl.load("hf://other/copy"),
        lambda: axiomrl.evaluate(["hf://other/copy"]),
        lambda: train(algo="dagger", teacher="hf://other/copy", env="CartPole-v1", run_dir="new"),
        lambda: train(config="hf://other/copy/config.yaml", run_dir="new"),
        lambda: train(config="hf://other/settings", run_dir="new"),
    ):
        with pytest.raises(SettingsError, match="would run code that you did not name"):
            opening()
    assert not Path("env was made").exists()


@pytest.mark.thorough
def test_withheld_text_must_be_given_by_the_reader_or_revealed_by_the_author(hub):
    train_own(env_kwargs={"level": "hard"}, encoder_kwargs={"style": "wide"})
    with pytest.raises(SettingsError, match="give --reveal encoder_kwargs"):
        push("run", "me/pole", "--with-code")
    with pytest.raises(SettingsError, match="did you mean 'encoder_kwargs'"):
        push("run", "me/pole", "--reveal", "encoder_kwarg")
    assert not hub.received
    push("run", "me/pole", "--with-code", "--reveal", "encoder_kwargs")
    with pytest.raises(SettingsError, match=r"does not hold its env's level.* give --env-kwargs"):
        axiomrl.evaluate("hf://me/pole", trust_code=True)
    with pytest.raises(SettingsError, match=r"env_kwargs was withheld.* give --env-kwargs"):
        train(init_from="hf://me/pole", trust_code=True, run_dir="new")
    assert not Path("env was made").exists()
    assert axiomrl.evaluate("hf://me/pole", 1, env_kwargs={"level": "easy"}, trust_code=True)["episodes"] == 1


def test_a_local_path_a_closed_file_or_a_pickled_network_stops_the_push_before_it_sends(hub, tmp_path):
    train_own(label=f"see {tmp_path}/notes.txt")
    with pytest.raises(SettingsError, match=r"config\.yaml would disclose the path /\S*notes\.txt"):
        push("run", "me/pole")
    for copy in Path("run/code").rglob("helpers_of_own.py"):
        copy.chmod(0o600)
    with pytest.raises(SettingsError, match=r"only you may read .*helpers_of_own\.py"):
        push("run", "me/pole", "--with-code")
    train(encoder=lambda shape: torch.nn.Linear(shape[0], 3), run_dir="pickled")
    with pytest.raises(SettingsError, match="encoder is a Python object"):
        push("pickled", "me/pole")
    assert not hub.received


def test_the_card_has_the_evaluation_and_a_users_text_stays_text(hub):
    label = "x\n---\nlicense: mit\n```\n````\n# <script>alert(1)</script> ![a](b) \r```"
    run = train(label=label)
    evaluation = {"steps": run.steps, "mean_return": 12.5, "std_return": 1.5, f"info/{label}": 1}
    Path("run/evaluations.jsonl").write_text(json.dumps(evaluation) + "\n")
    push("run", "me/pole")
    metadata, text = card_of(hub)
    assert metadata.keys() == {"library_name", "pipeline_tag", "tags", "model-index"}
    (result,) = metadata["model-index"][0]["results"]
    assert (result["dataset"]["name"], result["metrics"][0]["value"]) == ("CartPole-v1", "12.50 +/- 1.50")
    holders = [token.type for token in MarkdownIt().parse(text) if "<script>" in token.content]
    assert holders == ["fence", "fence"]


@pytest.mark.thorough
def test_a_repository_is_private_unless_it_is_made_public_and_a_push_never_changes_that(hub, trained, capsys):
    push(trained, "pole")
    assert "Pushed hf://me/pole, which is private." in capsys.readouterr().out
    with pytest.raises(SettingsError, match="exists, and is private"):
        push(trained, "me/pole", "--public")
    push(trained, "me/open", "--public")
    push(trained, "hf://me/open")
    assert capsys.readouterr().out.count("Pushed hf://me/open, which is public.") == 2
    assert {name: own.private for name, own in hub.repositories.items()} == {
        "me/pole": True,
        "me/open": False,
    }


def test_a_second_push_replaces_the_policy_and_a_revision_keeps_the_first(hub, trained, capsys):
    push(trained, "me/pole")
    first = capsys.readouterr().out.splitlines()[-1].split()[0]
    hub.repositories["me/pole"].commit(hub.files("me/pole") | {"LICENSE": b"mine"})
    assert weights("hf://me/pole") == weights(trained)
    push(trained, "me/pole", "--best")
    assert [name for name in hub.files("me/pole") if name.endswith(".pt")] == ["checkpoints/best.pt"]
    assert hub.files("me/pole")["LICENSE"] == b"mine"
    push(trained, "me/pole@trial/latest")
    assert weights("hf://me/pole") == weights("hf://me/pole", best=True) == weights(trained, best=True)
    assert weights(first) == weights("hf://me/pole@trial/latest") == weights(trained)


def test_a_push_leaves_a_repository_of_something_else_alone_and_a_dry_run_sends_nothing(hub, trained, capsys):
    push(trained, "pole", "--dry-run")
    assert "bytes  checkpoints/best.pt" in capsys.readouterr().out and not hub.received
    hub.put("me/poet", files := {"README.md": b"A poet.", "model.safetensors": b"1"})
    with pytest.raises(SettingsError, match=r"holds model\.safetensors and no policy"):
        push(trained, "me/poet")
    with pytest.raises(SettingsError, match="hf://me/poet holds no policy"):
        axiomrl.load("hf://me/poet")
    assert hub.files("me/poet") == files and not any(b"/resolve/" in sent for sent in hub.received)


@pytest.mark.thorough
def test_a_bad_name_or_a_lack_of_rights_is_explained(hub, pushed, trained, monkeypatch):
    for name, message in {
        "hf://me/typo": "no such repository",
        "hf://me/pole@v9": "has no revision v9",
        "hf://me/pole/checkpoints/step-1.pt": r"has no checkpoints/step-1\.pt",
        "hf://me/pole/../..": "names no repository",
        "hf://me/a--b": "Cannot have --",
        "hf://": "names no repository",
    }.items():
        with pytest.raises(SettingsError, match=message):
            axiomrl.load(name)
    with pytest.raises(SettingsError, match="your token may not do this"):
        push(trained, "other/pole")
    monkeypatch.delenv("HF_TOKEN")
    for name in ("me/new", "new"):
        with pytest.raises(SettingsError, match=r"needs a valid token.* `hf auth login`, or set HF_TOKEN"):
            push(trained, name)
    with pytest.raises(SettingsError, match="closed to you"):
        axiomrl.load(pushed)


@pytest.mark.thorough
def test_with_no_hub_a_cached_policy_opens_and_the_rest_is_explained(hub, pushed, trained):
    expected = weights(pushed)
    hub.is_down = True
    assert weights(pushed) == expected
    with pytest.raises(RunError, match="cannot be reached, and no copy is cached"):
        axiomrl.load("hf://me/never")
    with pytest.raises(RunError, match="the request to the Hub failed"):
        push(trained, "me/pole")


def test_a_repositorys_file_cannot_land_outside_its_folder(hub, pushed, tmp_path_factory):
    hub.put("other/odd", hub.files("me/pole") | {"code/../../../../../outside.py": b"1"})
    with pytest.raises(RunError, match=r"outside\.py"):
        axiomrl.load("hf://other/odd")
    assert not list(tmp_path_factory.getbasetemp().glob("huggingface*/**/outside.py"))


@pytest.mark.thorough
def test_every_other_command_takes_a_pushed_policy(hub, pushed, trained, capsys):
    for run, name in ((pushed, "hub"), (trained, "local")):
        axiomrl_command("record", run, "--dataset", f"{name}.npz", "--episodes", 1)
        axiomrl_command("plot", run, "--output", f"{name}.csv")
        axiomrl_command("play", run, "--video", f"{name}.gif")
    for suffix in ("npz", "csv", "gif"):
        assert Path(f"hub.{suffix}").read_bytes() == Path(f"local.{suffix}").read_bytes()
    axiomrl_command("export", pushed, "--output", "policy.pt2")
    assert "acts as the live policy does" in capsys.readouterr().out
    axiomrl_command("compare", pushed, trained, "--json")
    assert [row["runs"] for row in json.loads(capsys.readouterr().out)["settings"]] == [2]
    with axiomrl.Sampler(init_from=pushed, serial=True, **SMALL) as sampler:
        assert torch.equal(*(next(own.policy.parameters()) for own in (sampler, axiomrl.load(trained))))


def test_a_pushed_member_has_its_own_settings_and_score(hub):
    run = train(population=2, total_steps=800)
    push("run", "me/pole", "--member", 1)
    member = latest_checkpoint("run")["population"]["members"][1]["schedule"][-1]["settings"]
    pushed = yaml.safe_load(hub.files("me/pole")["config.yaml"])
    assert {name: pushed[name] for name in member} == member
    assert f"\nepisode_return: {run.metrics[-1]['policy/1/episode_return']:.6g}\n" in card_of(hub)[1]
    assert "policy/0" not in card_of(hub)[1] and "metrics.jsonl" not in hub.files("me/pole")


@pytest.mark.thorough
@pytest.mark.parametrize(
    "change",
    [{"env_kwargs": {"sutton_barto_reward": True}}, {"wrappers": "gymnasium.wrappers:TimeAwareObservation"}],
)
def test_the_score_of_a_changed_env_is_not_listed_under_the_usual_one(hub, change):
    run = train(**change)
    Path("run/evaluations.jsonl").write_text(json.dumps({"steps": run.steps, "mean_return": 12.5}) + "\n")
    push("run", "me/pole")
    metadata, text = card_of(hub)
    assert "model-index" not in metadata and "mean_return: 12.5" in text


@pytest.mark.thorough
def test_many_policies_members_opponents_and_tasks_travel(hub):
    train(env="tests.toy_games:Unlike", run_dir="team")
    train(env="tests.toy_games:Duel", self_play=True, opponent_every=32, run_dir="duel")
    train(population=2, run_dir="members")
    train(tasks={"old": {"env": "CartPole-v0"}, "new": {"render_mode": "rgb_array"}}, run_dir="tasks")
    train(env=lambda: CartPoleEnv(), run_dir="object")
    for name in ("team", "duel", "members", "tasks", "object"):
        push(name, f"me/{name}")
    push("members", "me/one", "--member", 1)
    for policy in latest_checkpoint("team")["agents"]["roles"]:
        assert weights("hf://me/team", policy=policy) == weights("team", policy=policy)
    assert axiomrl.evaluate("duel", 4, opponent="hf://me/duel") == axiomrl.evaluate(
        "duel", 4, opponent="duel"
    )
    assert weights("hf://me/one") == weights("hf://me/members", member=1) == weights("members", member=1)
    assert axiomrl.evaluate("hf://me/tasks", 1) == axiomrl.evaluate("tasks", 1)
    given = {"episodes": 1, "env": "CartPole-v1"}
    assert axiomrl.evaluate("hf://me/object", **given) == axiomrl.evaluate("object", **given)


@pytest.mark.thorough
def test_the_stored_runs_of_earlier_formats_can_be_pushed(hub):
    for name in ("format-3", "format-4", "format-5"):
        push(run := ROOT / "tests/fixtures" / name, f"me/{name}")
        assert weights(f"hf://me/{name}") == weights(run)


@pytest.mark.thorough
def test_a_pushed_teacher_and_pushed_code_reach_the_processes_of_a_run(hub):
    train_own()
    push("run", "me/pole", "--with-code")
    shutil.rmtree("project")
    flags = (
        "--algo dagger --teacher hf://me/pole --num-envs 2 --num-workers 1 --total-steps 200 --run-dir new"
    )
    refused = subprocess.run(
        [BIN / "axiomrl-run", *flags.split()], capture_output=True, text=True, check=False
    )
    assert refused.returncode == 2 and "--trust-code" in refused.stderr
    subprocess.run([BIN / "axiomrl-run", *flags.split(), "--trust-code"], check=True)
    assert json.loads(Path("new/summary.json").read_text())["status"] == "finished"
