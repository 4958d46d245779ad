"""What a run makes of a machine that this one is not."""

import os
import threading
import time
from contextlib import ExitStack
from dataclasses import replace

import psutil
import pytest
import torch

from axiomrl import SettingsError, linux
from axiomrl.algorithms.parts.base import find_algorithm
from axiomrl.config.settings import Config
from axiomrl.envs.checks.timing import pace_of
from axiomrl.envs.making.source import EnvSource, Pace
from axiomrl.envs.spaces.layout import Layout
from axiomrl.experiment.preparing import acting_place, blueprint, placement, probing
from axiomrl.experiment.preparing.balance import Costs
from axiomrl.experiment.preparing.probing import probe
from axiomrl.runtime.processes.sampling import worker_niceness
from tests.paced_envs import Paced
from tests.runtime.recording import by_env, record

GRANTED = list(range(64, 96))


@pytest.fixture
def on_a_server(monkeypatch):
    """32 CPUs and two GPUs."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: GRANTED)
    monkeypatch.setattr(linux, "granted_cpus", lambda: 32)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))

    def resolve(**settings):
        config = Config(**{"env": "tests.toy_envs:Pixels", "num_envs": 512} | settings)
        return placement.resolve(config, EnvSource.probe(config), find_algorithm("appo"), set())

    return resolve


def test_pixels_on_a_gpu_get_bf16_two_inferences_staging_ahead_and_a_cpu_for_each_worker(on_a_server):
    config, plan = on_a_server()
    assert (config.num_workers, config.inference_workers, config.precision, plan.stagings) == (
        28,
        2,
        "bf16",
        2,
    )
    assert sorted(plan.groups_served_by(0) + plan.groups_served_by(1)) == list(range(56))
    assert len(plan.pinned) == 28
    assert all(plan.pinned)
    assert [cpu for own in plan.pinned for cpu in own] == GRANTED[3:]


@pytest.mark.parametrize("settings", [{"num_workers": 32}, {"pin_cpus": False}])
def test_workers_are_not_pinned_where_cpus_are_short_or_on_request(on_a_server, settings):
    assert on_a_server(**settings)[1].pinned == ()


def test_workers_are_not_pinned_under_a_quota(on_a_server, monkeypatch):
    monkeypatch.setattr(linux, "granted_cpus", lambda: 16)
    assert on_a_server()[1].pinned == ()


@pytest.mark.parametrize(
    ("settings", "threads"),
    [({"hidden": 128}, 1), ({"hidden": 256}, 2), ({"hidden": 128, "env": "tests.toy_envs:Pixels"}, 2)],
)
def test_a_replay_learner_gets_threads_only_for_large_layers(settings, threads, monkeypatch):
    monkeypatch.setattr(linux, "granted_cpus", lambda: 2)
    config = Config(algo="dqn", device="cpu", batch_size=256, **settings)
    config, _ = placement.resolve(config, EnvSource.probe(config), find_algorithm("dqn"), set())
    assert config.learner_threads == threads


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, "tf32"), ({"precision": "fp32"}, "fp32"), ({"device": "cpu", "precision": "tf32"}, "fp32")],
)
def test_a_gpu_gets_tf32_and_graphs_are_left_to_the_run(on_a_server, settings, expected):
    config, _ = on_a_server(env="CartPole-v1", **settings)
    assert (config.precision, config.cuda_graphs) == (expected, None)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("settings", "taken_of_first", "expected"),
    [
        ({}, 0, "learner"),
        ({}, 50, "cpu"),
        ({"device": "cuda:1"}, 50, "learner"),
        ({"population": 2}, 50, "learner"),  # each GPU holds half
        ({"population": 2}, 80, "cpu"),
        ({"population": 2, "simulator": True}, 50, "cpu"),
    ],
)
def test_a_replay_lies_on_the_gpu_where_it_fits_the_free_memory(
    simulated, settings, taken_of_first, expected
):
    simulated.set_capacity(simulated.used_bytes + 100 * 10**6)
    taken = torch.empty(taken_of_first * 10**6, dtype=torch.uint8, device="cuda:0")
    assert placement.replay_device(Config(**{"device": "cuda"} | settings), 40 * 10**6) == expected
    del taken


def test_workers_act_on_their_cpus_unless_a_gpu_is_named_for_them(on_a_server):
    def acting_devices(**settings):
        return on_a_server(env="CartPole-v1", **settings)[0].acting_devices

    assert acting_devices(inference="local") == ("cpu",)
    assert acting_devices(inference="local", inference_devices="cuda:1") == ("cuda:1",)
    assert acting_devices() == acting_devices(serial=True) == ("cuda",)


def test_each_inference_device_gets_a_process(on_a_server):
    config, _ = on_a_server(env="CartPole-v1", inference_devices=["cuda:0", "cuda:1"])
    assert (config.inference, config.inference_workers) == ("central", 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inference_devices": "cuda:2"}, "--inference-devices cuda:2: torch sees 2"),
        ({"inference_workers": 3, "num_workers": 2}, "may be 2 at most"),
        ({"inference_workers": 2, "inference": "local"}, "counts central processes"),
        ({"cuda_graphs": True, "device": "cpu"}, "--cuda-graphs needs"),
    ],
)
def test_impossible_placements_are_refused(on_a_server, settings, message):
    with pytest.raises(SettingsError, match=message):
        on_a_server(**settings)


@pytest.mark.thorough
def test_a_pinned_worker_runs_on_its_cpus_alone():
    cpu = max(psutil.Process().cpu_affinity())
    settings = {"env": "tests.toy_envs:SeesItsCpus", "num_workers": 1, "num_envs": 1, "total_steps": 1}
    batches, _, _ = record(plan={"pinned": ((cpu,),)}, **settings)
    assert by_env(batches, "observation")[cpu][0].tolist() == [cpu, 1]


@pytest.mark.parametrize(
    ("pace", "settings", "workers"),
    [
        (Pace(1e-4, 0), {}, 30),
        (Pace(1e-3, 1e-4), {}, 30),
        (Pace(1e-3, 3e-3), {}, 120),
        (Pace(1e-5, 1), {}, 256),
        (Pace(1e-5, 1), {"num_envs": 100, "population": 2}, 50),
    ],
)
def test_envs_that_wait_get_as_many_workers_as_fill_the_cpus(
    pace, settings, workers, on_a_server, monkeypatch
):
    untimed = EnvSource.probe
    monkeypatch.setattr(EnvSource, "probe", lambda config: replace(untimed(config), pace=pace))
    config, _ = on_a_server(env="CartPole-v1", vectorize="loop", **settings)
    assert (config.num_workers, config.num_envs) == (workers, settings.get("num_envs", 512))


@pytest.mark.parametrize(
    ("kwargs", "waits"), [({"seconds": 0.05}, True), ({"seconds": 0.005, "sleeps": False}, False)]
)
def test_the_first_env_shows_whether_its_steps_wait(kwargs, waits):
    with ExitStack() as cleanup:
        source, _ = probe(Config(env="tests.paced_envs:Paced", env_kwargs=kwargs), cleanup)
    assert source.pace and source.mostly_waits == waits


def test_one_pause_does_not_make_an_env_one_that_waits(monkeypatch):
    pauses, step = iter([0, 0, 0.1]), Paced.step

    def pausing(env, action):
        if seconds := next(pauses, 0):
            time.sleep(seconds)
        return step(env, action)

    settings = {"seconds": 0, "sleeps": False}
    source = EnvSource.probe(Config(env="tests.paced_envs:Paced", env_kwargs=settings))
    monkeypatch.setattr(Paced, "step", pausing)
    assert pace_of(source, 1, Paced(**settings)).waiting == 0


def test_an_envs_pace_leaves_out_the_drawing_of_actions_and_a_busy_machine(monkeypatch):
    clocks, draw = {"wall": 0.0, "cpu": 0.0}, Layout.random_actions

    def after(wall, cpu, function):
        def call(*arguments, **named):
            clocks.update(wall=clocks["wall"] + wall, cpu=clocks["cpu"] + cpu)
            return function(*arguments, **named)

        return call

    source = EnvSource.probe(Config(env="tests.paced_envs:Paced", env_kwargs={"seconds": 0}))
    monkeypatch.setattr("axiomrl.envs.checks.timing.perf_counter", lambda: clocks["wall"])
    monkeypatch.setattr("axiomrl.envs.checks.timing.process_time", lambda: clocks["cpu"])
    monkeypatch.setattr("axiomrl.envs.checks.timing._sleeps", int)
    monkeypatch.setattr(Layout, "random_actions", after(0.01, 0.01, draw))
    for name in ("step", "reset"):
        monkeypatch.setattr(Paced, name, after(0.004, 0.001, getattr(Paced, name)))
    assert pace_of(source, 1, Paced(0)) == pytest.approx((0.001, 0))


@pytest.mark.parametrize("fault", [lambda *_: 1 / 0, lambda *_: os._exit(3)], ids=["raises", "crashes"])
def test_a_fault_while_it_is_timed_does_not_stop_the_start(fault):
    with ExitStack() as cleanup:
        source, _ = probe(Config(env=lambda: type("Broken", (Paced,), {"step": fault})(0)), cleanup)
    assert source.pace is None and source.policy_map.layouts[0].actions.choice_sizes == (2,)


@pytest.mark.parametrize(
    ("cpus", "costs", "settings", "expected"),
    [
        (2, Costs(800, 200, 600), {}, (2, 1)),
        (2, Costs(800, 200, 9000), {}, (1, 2)),
        (2, Costs(1, 1, 40), {"env": "CartPole-v1", "hidden": 512}, (1, 1)),
        (32, Costs(800, 200, 600), {}, (20, 12)),
        (32, Costs(800, 200, 600), {"learner_threads": 2}, (7, 2)),
        (32, Costs(800, 200, 600), {"algo": "ppo"}, (32, 32)),
        (32, Costs(800, 200, 600), {"num_envs": 16}, (8, 12)),
        (32, Costs(5000, 1, 4), {"env": "CartPole-v1"}, (31, 1)),
        (32, Costs(7, 1, 4), {"env": "CartPole-v1"}, (4, 1)),
        (32, Costs(7, 1, 40), {"env": "CartPole-v1", "hidden": 512}, (4, 8)),
    ],
)
def test_cpus_are_shared_by_what_sampling_and_learning_cost(cpus, costs, settings, expected, monkeypatch):
    monkeypatch.setattr(linux, "granted_cpus", lambda: cpus)
    monkeypatch.setattr(blueprint, "time_costs", lambda *_: costs)
    config = Config(**{"env": "tests.toy_envs:Pixels", "device": "cpu"} | settings)
    source = replace(EnvSource.probe(config), pace=Pace(costs.env, 0))
    made = blueprint.blueprint_of(config, source, find_algorithm(config.algo), set())
    assert (len(made.plan.workers), made.config.learner_threads) == expected
    assert (made.config.num_envs, made.config.batch_size) == (config.num_envs, config.num_envs * 64)


@pytest.mark.parametrize(
    "settings",
    [
        {"rnn": "lstm"},
        {"env": "tests.toy_envs:Pixels"},
        {"vectorize": "native", "rollout": 1},
        {"env": "tests.limited_tasks:Toll", "cost_key": "cost", "cost_limit": 1},
        {"imitate": "unread.npz", "symmetry": "unread.py:mirror", "curiosity": "rnd"},
    ],
    ids=str,
)
def test_timing_the_start_says_what_it_chose_and_leaves_the_random_state(settings, caplog, monkeypatch):
    monkeypatch.setattr(probing, "QUICK_START_SECONDS", 600)
    config, before = Config(device="cpu", **settings), torch.get_rng_state()
    with ExitStack() as cleanup, caplog.at_level("INFO", "axiomrl"), torch.no_grad():
        made = blueprint.blueprint_of(config, probe(config, cleanup)[0], find_algorithm("appo"), set())
    assert f"to learn from. So --num-workers {made.config.num_workers} " in caplog.text
    assert torch.equal(torch.get_rng_state(), before)


@pytest.fixture
def placed_on_a_server(on_a_server, monkeypatch):
    """The blueprint there, if a worker takes so many µs to act, and a round trip through pipes takes 20."""

    def place(acting, **settings):
        monkeypatch.setattr(acting_place, "acting_seconds", lambda *_: 1e-6 * acting)
        monkeypatch.setattr(acting_place, "round_trip_seconds", lambda: 20e-6)
        config = Config(**{"num_workers": 32, "vectorize": "loop"} | settings)
        return blueprint.blueprint_of(config, EnvSource.probe(config), find_algorithm("appo"), set())

    return place


def test_a_worker_beside_a_gpu_acts_by_itself_if_that_is_quicker_than_its_two_requests(placed_on_a_server):
    quick, slow = placed_on_a_server(acting=39), placed_on_a_server(acting=41)
    assert (quick.config.acting_devices, quick.plan.inferences, len(quick.plan.groups)) == (("cpu",), 32, 32)
    assert (slow.config.acting_devices, slow.plan.inferences, len(slow.plan.groups)) == (("cuda",), 1, 64)
    assert quick.acting_programs and not slow.acting_programs
    placed = {"inference", "inference_workers"}
    assert quick.config.model_dump(exclude=placed) == slow.config.model_dump(exclude=placed)


@pytest.mark.parametrize(
    "settings",
    [
        {"inference": "central"},
        {"inference_workers": 1},
        {"inference_devices": "cuda:1"},
        {"env": "tests.toy_envs:Pixels"},
    ],
    ids=str,
)
def test_inference_stays_central_on_request_and_for_convolutions(placed_on_a_server, settings):
    assert placed_on_a_server(acting=1, **settings).config.inference == "central"


def test_the_round_trip_that_is_timed_leaves_no_thread_or_descriptor():
    process = psutil.Process()
    before = process.num_fds(), threading.active_count()
    assert acting_place.round_trip_seconds() > 0
    assert (process.num_fds(), threading.active_count()) == before


@pytest.mark.parametrize(
    ("env", "expected"), [("CartPole-v1", "local"), ("tests.toy_envs:Pixels", "central")]
)
def test_many_workers_on_few_cpus_share_inference_only_for_torch(env, expected, monkeypatch):
    monkeypatch.setattr(linux, "granted_cpus", lambda: 2)
    config = Config(env=env, device="cpu", num_workers=32)
    assert (
        placement.resolve(config, EnvSource.probe(config), find_algorithm("appo"), set())[0].inference
        == expected
    )


@pytest.mark.parametrize(("workers", "cpus", "niceness"), [(2, 8, 5), (32, 32, 5), (4, 2, 8), (32, 2, 17)])
def test_workers_that_share_a_cpu_weigh_as_much_as_one(workers, cpus, niceness):
    assert worker_niceness(workers, cpus) == niceness  # Linux's weights: 335 at 5, 172 at 8 and 23 at 17
