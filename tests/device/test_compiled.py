"""An update that is compiled for the CPU learns what the eager one does, and a run never depends on it."""

import logging
import os
import subprocess
import sys
import zipfile
from copy import deepcopy
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
import torch
from gymnasium import spaces

import axiomrl
from axiomrl.device import compiled
from axiomrl.device.compile_cache import keep_package
from axiomrl.device.compiled import Compiled, CompileError
from tests.batches import acted_batch, make_algorithm

INPUTS = {"values": torch.arange(3.0)}


def doubled(inputs):
    return [2 * inputs["values"]]


def with_stand_in(monkeypatch, stand_in, eager=doubled, state=(), required=False):
    """As if `stand_in` had been found in the cache."""
    monkeypatch.setattr(Compiled, "_is_ready", lambda *_: True)
    monkeypatch.setattr(Compiled, "_load", lambda _: stand_in)
    return Compiled(eager, lambda: eager, state, "a test", required)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "settings",
    [
        {"actions": spaces.Box(-1, 1, (2,)), "epochs": 2},
        {"algo": "impala", "epochs": 1, "critic": "shared"},
        {"rnn": "gru", "rnn_size": 8, "epochs": 1},
    ],
    ids=["shuffled", "one pass", "recurrent"],
)
def test_compiled_updates_leave_the_weights_and_statistics_of_eager_ones(settings, monkeypatch):
    eager = make_algorithm(minibatches=2, compile=False, **settings)
    first, cached = (make_algorithm(minibatches=2, compile=True, **settings) for _ in range(2))
    start, batches = deepcopy(eager.state_dict()), [acted_batch(eager.policy, rollout=4) for _ in range(3)]
    wanted = [eager.update(batch, 0) for batch in batches]
    for algorithm in (first, cached):
        algorithm.load_state_dict(start)
        torch.testing.assert_close(
            [algorithm.update(each, 0) for each in batches], wanted, atol=1e-4, rtol=1e-3
        )
        torch.testing.assert_close(
            algorithm.policy.state_dict(), eager.policy.state_dict(), atol=1e-4, rtol=1e-3
        )
        monkeypatch.setattr(compiled, "_Compiler", None)  # so the second has only the cache


@pytest.mark.thorough
def test_compiled_code_follows_settings_that_change():
    eager, fast = (make_algorithm(minibatches=2, epochs=1, compile=each) for each in (False, True))
    fast.load_state_dict(eager.state_dict())
    for share in (0.2, 0.9):
        batch = acted_batch(eager.policy, rollout=4)
        for algorithm in (eager, fast):
            algorithm.steer(dict.fromkeys(["gamma", "clip", "entropy_weight"], share))
        torch.testing.assert_close(fast.update(batch, 0), eager.update(batch, 0), atol=1e-4, rtol=1e-3)


@pytest.mark.thorough
def test_a_machine_with_no_compiler_trains_on_and_says_so(monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(compiled, "PATIENCE_SECONDS", 0)
    algorithm = make_algorithm(minibatches=2)
    batch = acted_batch(algorithm.policy)
    with caplog.at_level(logging.INFO, "axiomrl"):
        algorithm.update(batch, 0)
        (waiting,) = algorithm._by_shape.values()
        waiting._compiler._process.wait()
        algorithm.update(batch, 0)
    assert algorithm.gradient_steps == 8
    assert "uncompiled" in caplog.text and "no-such-compiler" in caplog.text


@pytest.mark.parametrize(
    ("threads", "cpus", "required", "starts"),
    [
        (2, 2, False, False),
        (8, 4, False, False),
        (2, 3, False, True),
        (1, 1, False, True),
        (2, 2, True, True),
    ],
)
def test_no_compiler_starts_unasked_beside_threads_that_fill_the_cpus(
    threads, cpus, required, starts, monkeypatch
):
    compiler = Mock(**{"return_value.has_finished.return_value": False})
    monkeypatch.setattr(compiled, "_Compiler", compiler)
    monkeypatch.setattr(compiled, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(compiled.linux, "available_memory", lambda: 1 << 40)
    monkeypatch.setattr(compiled.linux, "granted_cpus", lambda: cpus)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    (result,) = Compiled(doubled, lambda: doubled, (), "a test", required)(INPUTS)
    assert (result.tolist(), compiler.called) == ([0, 2, 4], starts)


@pytest.mark.thorough
def test_the_compiler_gives_way_to_its_learner_and_ends_with_one_that_is_killed():
    program = """if True:
        import sys
        from axiomrl.device import compiled
        from tests.batches import acted_batch, make_algorithm
        compiled.PATIENCE_SECONDS = 0
        algorithm = make_algorithm(minibatches=2)
        algorithm.update(acted_batch(algorithm.policy), 0)
        print(flush=True)
        input()
    """
    program = f"import sys; sys.path[:] = {sys.path!r}\n{program}"
    with subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1) as learner:
        learner.stdout.readline()
        (compiler,) = psutil.Process(learner.pid).children()
        # With autogroups, niceness counts only within a session.
        assert (compiler.nice(), os.getsid(compiler.pid)) == (19, os.getsid(learner.pid))
        learner.kill()
    compiler.wait(60)
    assert not list(Path(os.environ["AXIOMRL_CACHE"]).rglob("*.pt2"))


def test_code_that_gives_another_result_is_not_used(monkeypatch):
    def tripled(inputs):
        return [3 * inputs["values"]]

    assert with_stand_in(monkeypatch, tripled)(INPUTS)[0].tolist() == [0, 2, 4]
    with pytest.raises(CompileError, match="does not do what the eager code does"):
        with_stand_in(monkeypatch, tripled, required=True)(INPUTS)


def test_trying_both_leaves_the_state_as_one_call_does_and_a_lost_change_is_noticed(monkeypatch):
    calls = torch.zeros(())

    def counting(inputs):
        calls.add_(1)
        return doubled(inputs)

    with_stand_in(monkeypatch, counting, counting, [calls], required=True)(INPUTS)
    assert calls == 1
    with pytest.raises(CompileError):
        with_stand_in(monkeypatch, doubled, counting, [calls], required=True)(INPUTS)


@pytest.mark.parametrize(("seconds", "wins"), [(0.5, True), (1.5, False)])
def test_compiled_code_is_kept_only_where_it_is_faster(seconds, wins, monkeypatch):
    spent = []

    def taking(time):
        return lambda inputs: spent.append(time) or doubled(inputs)

    monkeypatch.setattr(compiled, "perf_counter", lambda: sum(spent))
    with_stand_in(monkeypatch, taking(seconds), taking(1))(INPUTS)
    assert spent[-1] == (seconds if wins else 1)


def test_a_damaged_package_is_removed_and_the_eager_code_goes_on():
    function = Compiled(doubled, lambda: doubled, [], "a test", False)
    function._package.parent.mkdir(parents=True)
    function._package.write_bytes(b"PK cut short")
    assert function(INPUTS)[0].tolist() == [0, 2, 4]
    assert not function._package.exists()


def test_damaged_machine_code_is_never_loaded(monkeypatch):
    function = Compiled(doubled, lambda: doubled, [], "a test", False)
    function._package.parent.mkdir(parents=True)
    with zipfile.ZipFile(function._package, "w") as package:
        package.writestr("model.so", b"machine code")
    function._package.write_bytes(function._package.read_bytes().replace(b"machine", bytes(7)))
    monkeypatch.setattr(Compiled, "_load", None)
    assert function(INPUTS)[0].tolist() == [0, 2, 4]
    assert not function._package.exists()


def test_a_full_cache_keeps_no_part_of_a_package(tmp_path, monkeypatch):
    def fill(path, content):
        path.write_text("the first half")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    keep_package(tmp_path / "cache/digest.pt2", b"package")
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize(("rnn", "compiles"), [("none", True), ("gru", False), ("lstm", False)])
def test_a_recurrent_update_is_not_compiled_unasked(rnn, compiles):
    algorithm = make_algorithm(minibatches=2, rnn=rnn)
    algorithm.update(acted_batch(algorithm.policy), 0)
    assert {isinstance(each, Compiled) for each in algorithm._by_shape.values()} == {compiles}


def test_the_cache_tells_losses_and_networks_apart_but_not_learning_rates():
    def package(**settings):
        algorithm = make_algorithm(minibatches=2, **settings)
        algorithm.update(acted_batch(algorithm.policy), 0)
        return next(iter(algorithm._by_shape.values()))._package

    others = [package(clip=0.1), package(activation="relu"), package(algo="ppo"), package(gamma=0.9)]
    assert package() == package(lr=0.1, seed=3) and len({package(), *others}) == 5


@pytest.mark.parametrize(
    "settings", [{"algo": "dqn"}, {"deterministic": True}, {"population": 2}, {"learners": 2}], ids=str
)
def test_asking_for_it_where_it_cannot_work_is_refused(settings):
    with pytest.raises(axiomrl.SettingsError, match=f"--compile and --{next(iter(settings))}"):
        axiomrl.train(compile=True, **settings)
