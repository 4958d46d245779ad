"""The mjlab family, on mjlab itself. That needs an older MuJoCo, so it has a venv of its own."""

import fcntl
import json
from ctypes.util import find_library
from pathlib import Path

import numpy as np
import pytest
import torch

import axiomrl
from axiomrl.storage.folder import read_lines
from tests.running import ROOT, checkpoint_steps, metrics_of, weights_of
from tests.test_installs import Venv

pytestmark = pytest.mark.thorough
CARTPOLE, GO1 = "mjlab:Mjlab-Cartpole-Balance", "mjlab:Mjlab-Velocity-Flat-Unitree-Go1"
PINS = [
    line for line in (ROOT / "constraints.txt").read_text().split() if line.startswith(("torch=", "mjlab="))
]
BESIDE_MJLAB = """
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import load_env_cfg
from axiomrl.envs.making.families import find_family

def steps(env):
    env.reset(seed=5)
    pushes = torch.linspace(-3, 3, 3)[:, None]
    results = (env.step(pushes)[:4] for _ in range(6))
    return torch.stack([torch.column_stack([seen["actor"], *rest]) for seen, *rest in results])

def ours(**kwargs):
    family = find_family("mjlab:Mjlab-Cartpole-Balance", {"episode_length_s": 0.2, **kwargs})
    return steps(family.make_vector(3, 0, 1))

cfg = load_env_cfg("Mjlab-Cartpole-Balance")
cfg.scene.num_envs, cfg.episode_length_s = 3, 0.2
torch.save([steps(ManagerBasedRlEnv(cfg, "cpu")), ours(), ours(is_finite_horizon=True)], "steps.pt")
"""


@pytest.fixture(scope="module")
def venv(pytestconfig):
    """Has this checkout installed in place. It is kept in pytest's cache, and built under a lock."""
    folder = pytestconfig.cache.mkdir("mjlab")
    wanted, installed = f"{ROOT} {PINS} {(ROOT / 'pyproject.toml').read_text()}", folder / "installed"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        venv = Venv(folder / "venv")
        if not installed.exists() or installed.read_text() != wanted:
            venv.pip("install", "--no-compile", "--editable", f"{ROOT}[mjlab,onnx,play]", *PINS)
            installed.write_text(wanted)
    return venv


def train(venv, env, kwargs, flags):
    return venv.output(f"axiomrl-run --run-dir run --env {env} --env-kwargs '{json.dumps(kwargs)}' {flags}")


def evaluated(venv, episodes):
    done = venv.run(f"axiomrl eval run --json --episodes {episodes}")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_task_steps_as_it_does_in_mjlab_and_a_finite_horizon_is_a_true_end(venv):
    Path("beside.py").write_text(BESIDE_MJLAB)
    venv.output("python beside.py")
    theirs, ours, finite = torch.load("steps.pt")
    assert ours.equal(theirs) and ours[:, 0, -1].tolist() == [0, 0, 0, 1, 0, 0]
    assert not ours[..., -2].any() and finite[..., -2].equal(ours[..., -1])


def test_the_cartpole_learns_to_balance(venv):
    """For five seconds, which pay 5 at most. Training starts at about 1.6."""
    flags = "--num-envs 512 --total-steps 500_000 --seed 1 --serial"
    assert "Preset: mjlab-cartpole." in train(venv, CARTPOLE, {"episode_length_s": 5}, flags)
    assert metrics_of("run")[-1]["episode_return"] > 4.5 and evaluated(venv, 64)["mean_return"] > 4.5


def test_a_robot_trains_logs_its_terms_resumes_and_exports_with_its_actor_blind_to_the_critic_group(venv):
    stages = [{"step": 0, "lin_vel_x": [-1, 1]}, {"step": 60, "lin_vel_x": [-2, 2]}]
    kwargs = {"episode_length_s": 0.2, "curriculum.command_vel.params.velocity_stages": stages}
    flags = "--num-envs 8 --eval-every 384 --eval-episodes 8 --total-steps"
    assert "Preset: mjlab." in train(venv, GO1, kwargs, f"{flags} 384")
    last, first_weights = metrics_of("run")[-1], weights_of("run")
    terms = [value for name, value in last.items() if name.startswith("info/Episode_Reward/")]
    assert len(terms) > 5 and last["info/Episode_Reward/track_linear_velocity"] > 0
    shares = [last[f"info/Episode_Termination/{name}"] for name in ("time_out", "fell_over")]
    assert shares == pytest.approx([1, 0]) and last["info/Metrics/twist/error_vel_xy"] > 0
    assert last["info/Curriculum/command_vel/lin_vel_x_max"] == 1

    # Each start makes 48 steps, so only one that goes on counting reaches the second stage.
    assert "Resuming from step 384" in train(venv, GO1, kwargs, f"{flags} 768")
    assert metrics_of("run")[-1]["info/Curriculum/command_vel/lin_vel_x_max"] > 1
    assert checkpoint_steps("run")[-1] == 768 and not weights_of("run").equal(first_weights)
    assert [line["mean_length"] for line in read_lines(Path("run/evaluations.jsonl"))] == [10, 10]
    assert evaluated(venv, 3)["mean_length"] == 10

    agent, rng = axiomrl.load("run"), np.random.default_rng(0)
    shapes = {part.key: part.shape for part in agent.policy.layout.observations}
    seen = rng.normal(size=shapes["actor"]).astype("float32")
    both = [{"actor": seen, "critic": rng.normal(size=shapes["critic"])} for _ in range(2)]
    assert np.array_equal(*map(agent.act, both)) and agent.value(both[0]) != agent.value(both[1])
    for suffix in ("onnx", "pt2"):
        venv.output(f"axiomrl export run --output policy.{suffix}")
    program = torch.export.load("policy.pt2")
    assert len(program.graph_signature.user_inputs) == 1
    (action,) = program.module()(torch.from_numpy(seen)[None])
    assert action[0].tolist() == pytest.approx(agent.act(both[0]), abs=1e-5)


@pytest.mark.skipif(
    not (find_library("EGL") or find_library("OSMesa")), reason="MuJoCo has nothing to draw with"
)
def test_play_writes_a_video(venv):
    train(venv, CARTPOLE, {"episode_length_s": 0.2}, "--num-envs 4 --total-steps 1 --serial")
    venv.output("axiomrl play run --video run.mp4")
    assert Path("run.mp4").stat().st_size > 1000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("mjlab:Mjlab-Cartpole-Balanse", "did you mean 'Mjlab-Cartpole-Balance'"),
        ("mjlab:Mjlab-Tracking-Flat-Unitree-G1", '{"commands.motion.motion_file": "motion.npz"}'),
        (f"""{GO1} --env-kwargs '{{"rewards.pos.weight": 2}}'""", "no rewards.pos; did you mean 'pose'"),
    ],
)
def test_what_cannot_work_is_refused(venv, flags, message):
    refused = venv.run(f"axiomrl-run --serial --env {flags}")
    assert refused.returncode == 2 and message in refused.stderr, refused.stderr
