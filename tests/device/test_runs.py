"""Whole runs on a GPU, in processes: they learn, and each process uses only the GPU that it was given."""

import pytest

import axiomrl
from axiomrl.cli.flags import as_flags
from axiomrl.config.settings import Config
from axiomrl.experiment.bench import bench
from tests.running import latest_checkpoint, metrics_of

pytestmark = pytest.mark.gpu
QUIZ = {"env": "tests.probes:Quiz", "num_workers": 2, "num_envs": 16, "rollout": 8, "hidden": 16}
QUIZ |= {"epochs": 1, "minibatches": 1, "lr": 0.03, "total_steps": 8000, "run_dir": "run"}
REPLAY = {"algo": "dqn", "batch_size": 8, "learning_starts": 100, "replay_ratio": 0.02, "replay_size": 2000}
# Linux cuts the name of a process at 15 letters.
LEARNER, INFERENCE = "axiomrl-learner", "axiomrl-inferen"


@pytest.fixture
def command(launch):
    """Runs axiomrl-run to its end. Unlike this process, it has opened no context before."""

    def run(**settings):
        launched = launch(*as_flags({name: settings[name] for name in settings.keys() - {"run_dir"}}))
        assert launched.wait() == 0 and launched.summary["restarts"] == 0, launched.output
        assert "without CUDA graphs" not in launched.output

    return run


@pytest.mark.thorough
def test_a_run_on_the_second_gpu_learns_with_graphs_and_leaves_the_first_alone(simulated):
    run = axiomrl.train(**QUIZ, device="cuda:1", inference="central")
    assert run.restarts == 0 and metrics_of("run")[-1]["episode_return"] > 0.8
    assert (
        simulated.log.contexts() == simulated.log.captures() == {LEARNER: {"cuda:1"}, INFERENCE: {"cuda:1"}}
    )
    assert all(weight.is_cpu for weight in latest_checkpoint("run")["algorithms"][0]["policy"].values())


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("settings", "contexts"),
    [
        ({"inference": "local"}, {LEARNER: {"cuda:1"}}),
        ({"inference": "local", "cuda_graphs": True, "eval_every": 1000}, {LEARNER: {"cuda:1"}}),
        (
            {"inference": "local", "encoder": "tests.torch_parts:TinyEncoder", "cuda_graphs": False},
            {LEARNER: {"cuda:1"}},
        ),
        ({"inference_devices": "cuda:2", "eval_every": 1000}, {LEARNER: {"cuda:1"}, INFERENCE: {"cuda:2"}}),
        ({"device": "cpu", "inference_devices": "cuda:2"}, {INFERENCE: {"cuda:2"}}),
        (
            REPLAY | {"replay_device": "cpu", "inference": "central"},
            {LEARNER: {"cuda:1"}, INFERENCE: {"cuda:1"}},
        ),
        (REPLAY | {"serial": True, "num_workers": 1}, {"axiomrl-run": {"cuda:1"}}),
        ({"env": "tests.simulators:NoFinal", "eval_every": 1000}, {LEARNER: {"cuda:1"}}),
    ],
)
def test_no_process_opens_a_context_that_it_does_not_need(
    simulated, command, monkeypatch, settings, contexts
):
    monkeypatch.setenv("SIMULATED_CUDA_DEVICES", "3")
    command(**QUIZ | {"device": "cuda:1", "total_steps": 2000} | settings)
    found = simulated.log.contexts()
    if "simulators" in settings.get("env", ""):  # its process gets the learner's name once it is built
        found = {LEARNER: set().union(*found.values())}
    assert found == contexts


@pytest.mark.thorough
def test_the_default_command_with_32_workers_learns(launch):
    run = launch("--algo", "appo", "--num-workers", 32, "--device", "auto")
    assert run.process.wait(1800) == 0 and "without CUDA graphs" not in run.output, run.output
    assert latest_checkpoint(run.dir)["config"]["device"] == "cuda"
    assert run.summary["restarts"] == 0
    assert metrics_of(run.dir)[-1]["episode_return"] > 400  # of CartPole's 500; chance gets 22


@pytest.mark.usefixtures("simulated")
def test_bench_refuses_to_time_the_simulated_device():
    with pytest.raises(axiomrl.SettingsError, match="simulated, so its timings mean nothing"):
        bench(Config(env="tests.probes:Quiz", serial=True), seconds=1)
