"""A resume and a rebuild both go on from the whole run as it was at one checkpoint."""

import threading
from dataclasses import dataclass, replace
from enum import Enum, IntFlag
from pathlib import Path

import pytest

import axiomrl
from axiomrl.runtime.serial import SerialHost
from axiomrl.shared.messages import PIPELINE_REBUILT, Fault
from axiomrl.storage.checkpoints import Checkpoint
from tests.controls.envs import CLOCK
from tests.running import checkpoint_steps, train_serially

TINY = CLOCK | {"hidden": [8], "epochs": 1, "minibatches": 1}


class Ladder(axiomrl.Callback):
    """Goes up a level every 100 steps, and counts that in three ways."""

    every_steps = 100

    def __init__(self, level=0):
        self.level, self.token = level, "a secret"

    def on_start(self, run):
        run.state["lock"] = threading.Lock()
        self.climbed = run.state.setdefault("climbed", [])

    def on_steps(self, run):
        with run.state["lock"]:
            self.level += 1
            self.climbed.append(run.steps // 100)
            run.set_env_attr("level", run.get_env_attr("level") + 1)

    def on_end(self, run):
        self.result = (self.level, run.get_env_attr("level"), run.state["climbed"]), object()


def levels(count):
    return count, count, list(range(1, count + 1))


def lose_the_learner(monkeypatch, at):
    """Once, at those steps, the pipeline ends with no save, as if its learner had been killed."""
    poll, losses = SerialHost.poll, [Fault("the learner was killed", PIPELINE_REBUILT)]

    def polling(host, seconds):
        if losses and host._learner and host._learner.progress.counters.steps >= at:
            host._learner = None
            return [losses.pop()]
        return poll(host, seconds)

    monkeypatch.setattr(SerialHost, "poll", polling)


@pytest.mark.parametrize("milestone_every", [None, 200])
def test_a_rebuild_takes_the_curriculum_back_with_the_weights(monkeypatch, milestone_every):
    lose_the_learner(monkeypatch, at=330)
    run = train_serially(
        **TINY, callbacks=(ladder := Ladder()), milestone_every=milestone_every, total_steps=530
    )
    assert (run.restarts, ladder.result[0]) == (1, levels(5))


def test_a_run_that_fails_beyond_its_checkpoint_keeps_the_state_of_that_checkpoint(monkeypatch):
    lose_the_learner(monkeypatch, at=330)
    with pytest.raises(axiomrl.RunError):
        train_serially(**TINY, callbacks=Ladder(), milestone_every=200, total_steps=530, max_restarts=0)
    axiomrl.train(run_dir="run", callbacks=(ladder := Ladder()))
    assert ladder.result[0] == levels(5)
    assert not any(b"a secret" in file.read_bytes() for file in Path("run/checkpoints").glob("*.pkl"))


@dataclass(frozen=True, slots=True)
class Stage:
    level: int = 0


class Tally:
    def __init__(self):
        self.count, self.token, self.lock = 0, "a secret", threading.Lock()


class Staged(axiomrl.Callback):
    every_steps = 100

    def __init__(self):
        self.first = self.stage = Stage()
        self.tallies = {"all": Tally()}
        self.tallies["all"].owner = self

    def on_steps(self, run):
        self.stage = replace(self.stage, level=self.stage.level + 1)
        self.tallies["all"].count += 1
        run.set_env_attr("level", self.stage.level)


@pytest.mark.parametrize("milestone_every", [None, 200])
@pytest.mark.thorough_after(1)
def test_the_fields_of_a_callbacks_objects_go_back_and_resume(monkeypatch, milestone_every):
    lose_the_learner(monkeypatch, at=330)
    train_serially(**TINY, callbacks=(own := Staged()), milestone_every=milestone_every, total_steps=430)
    assert (own.first, own.stage, own.tallies["all"].count) == (Stage(0), Stage(4), 4)
    for level in (5, 6):
        axiomrl.train(run_dir="run", callbacks=(own := Staged()), total_steps=100 * level + 30)
        assert (own.first, own.stage, own.tallies["all"].count) == (Stage(0), Stage(level), level)
    stored = b"".join(file.read_bytes() for file in Path("run/checkpoints").glob("*.pkl"))
    assert b"a secret" not in stored and b"signed objects" not in stored


Phase = Enum("Phase", "CRAWL WALK JOG RUN SPRINT FLY")
Skills = IntFlag("Skills", "A B C D E F")


class Phased(axiomrl.Callback):
    every_steps = 100

    def __init__(self):
        self.phase, self.skills = Phase.CRAWL, Skills.A

    def on_steps(self, run):
        self.phase, self.skills = Phase(self.phase.value + 1), self.skills | Skills(self.skills << 1)
        run.set_env_attr("level", self.phase.value)


def test_a_callbacks_enums_go_back_and_resume(monkeypatch):
    lose_the_learner(monkeypatch, at=330)
    train_serially(**TINY, callbacks=(own := Phased()), milestone_every=200, total_steps=430)
    assert (own.phase, own.skills) == (Phase.SPRINT, 0b11111)
    axiomrl.train(run_dir="run", callbacks=(own := Phased()), total_steps=530)
    assert (own.phase, own.skills, type(own.skills)) == (Phase.FLY, 0b111111, Skills)


class Opens(axiomrl.Callback):
    """Makes an object with a lock as it runs, unless it is told to make it in on_start."""

    every_steps = 100

    def __init__(self, is_early=False):
        self.tally, self.is_early = None, is_early

    def on_start(self, run):
        self.tally = Tally() if self.is_early else self.tally

    def on_steps(self, run):
        self.tally = self.tally or Tally()
        run.set_env_attr("level", 1)


def test_a_resume_that_cannot_put_an_object_back_is_refused_until_the_callback_makes_it():
    train_serially(**TINY, callbacks=Opens(), total_steps=130)
    with pytest.raises(axiomrl.SettingsError, match=r"cannot restore Opens.tally, which held .*lock"):
        axiomrl.train(run_dir="run", callbacks=Opens(), total_steps=230)
    assert axiomrl.train(run_dir="run", callbacks=Opens(is_early=True), total_steps=230).steps >= 230


class Plain:
    def __init__(self):
        self.level = 0

    def report(self, run, metrics):
        self.level += 1
        run.set_env_attr("level", self.level)


def test_the_object_of_a_bound_method_is_resumed():
    train_serially(**TINY, callbacks=(first := Plain()).report, total_steps=130)
    run = axiomrl.train(run_dir="run", callbacks=(second := Plain()).report, total_steps=230)
    assert 0 < first.level < second.level == len(run.metrics)


SIZES = [{"size": size} for size in range(9)]


class Sized(axiomrl.Callback):
    every_steps = 100

    def on_start(self, run):
        run.state.setdefault("stage", SIZES[0])

    def on_steps(self, run):
        self.stage = run.state["stage"] = SIZES[run.state["stage"]["size"] + 1]


def test_a_rebuild_does_not_overwrite_the_stage_that_run_state_had_moved_on_to(monkeypatch):
    lose_the_learner(monkeypatch, at=330)
    run = train_serially(**TINY, callbacks=(own := Sized()), milestone_every=200, total_steps=430)
    assert (run.restarts, own.stage) == (1, {"size": 4})
    assert [stage["size"] for stage in SIZES] == list(range(9))


def test_a_checkpoint_that_lacks_the_callbacks_state_is_passed_over():
    train_serially(**TINY, callbacks=Ladder(), milestone_every=200, total_steps=430)
    for steps in checkpoint_steps("run")[-2:]:
        Path(f"run/checkpoints/steering-{steps}.pkl").unlink()
    axiomrl.train(run_dir="run", callbacks=(ladder := Ladder()), total_steps=530)
    assert ladder.result[0] == levels(5) and len(list(Path("run/discarded").glob("step-*"))) == 2


@pytest.mark.thorough
def test_an_old_best_checkpoint_keeps_its_attributes():
    class Falls(axiomrl.Callback):
        def on_start(self, run):
            run.set_env_attr("level", 9)

        def on_checkpoint(self, run, path):
            if run.steps > 150:
                run.set_env_attr("level", 9 - run.steps)

    train_serially(**TINY, callbacks=Falls(), checkpoint_seconds=1e-9, total_steps=380, keep_checkpoints=1)
    for file in Path("run/checkpoints").glob("step-*"):
        file.unlink()
    best = Checkpoint.read(Path("run/checkpoints/best.pt")).counters.steps
    seen = []
    axiomrl.train(
        run_dir="run", total_steps=best + 1, callbacks=lambda run, _: seen.append(run.get_env_attr("level"))
    )
    assert seen[0] == (9 - best if best > 150 else 9) and best < 300


def test_what_a_resume_changes_wins_over_what_a_callback_had_set():
    train_serially(**TINY, callbacks=Ladder(), total_steps=230)
    axiomrl.train(run_dir="run", env_kwargs={"length": 5}, callbacks=(ladder := Ladder()), total_steps=330)
    assert ladder.result[0] == levels(3)
    axiomrl.train(run_dir="run", env_kwargs={"level": 20}, callbacks=(ladder := Ladder(20)), total_steps=430)
    assert ladder.result[0][:2] == (21, 21)


def test_a_promotion_by_a_checkpoints_evaluation_is_made_again_after_a_rebuild(monkeypatch):
    class Promotes(axiomrl.Callback):
        def on_evaluation(self, run, result):
            run.state.setdefault("evaluated", []).append(result["steps"])

        def on_end(self, run):
            self.evaluated = run.state["evaluated"]

    monkeypatch.setattr("axiomrl.learner.progress.REPORT_SECONDS", 0)
    lose_the_learner(monkeypatch, at=300)
    run = train_serially(
        **TINY, callbacks=(own := Promotes()), eval_every=200, eval_episodes=1, total_steps=430
    )
    assert run.restarts == 1 and own.evaluated == [line["steps"] for line in run.evaluations]
