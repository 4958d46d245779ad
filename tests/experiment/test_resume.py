import os
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import axiomrl
from axiomrl.storage.migrations import FORMAT_VERSION
from tests.running import ROOT, checkpoint_steps, latest_checkpoint, metrics_of, train_serially

EVERY_BATCH = {"checkpoint_seconds": 1e-9}


def resume(**settings):
    return axiomrl.train(run_dir="run", **settings)


def damage(path, how):
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 200] = bytes(255 - each for each in content[middle : middle + 200])
    path.write_bytes({"flipped": content, "cut": content[:middle], "empty": b""}[how])


def test_a_resume_continues_steps_optimiser_rate_and_normalisers():
    first = train_serially(lr_schedule="kl", kl_target=100, lr=1e-5, gamma=0.5, total_steps=100)
    rate = metrics_of("run")[-1]["lr"]
    second = resume(total_steps=first.steps + 1)
    state = latest_checkpoint("run")["algorithms"][0]
    assert second.steps > first.steps and second.seconds > first.seconds
    assert state["optimizer"]["counts"][0] == second.gradient_steps > first.gradient_steps
    assert state["policy"]["inputs.0.normalizer.count"] == state["policy"]["returns.count"] == second.steps
    assert metrics_of("run")[-1]["lr"] == pytest.approx(
        1e-5 * 1.5 ** latest_checkpoint("run")["counters"]["version"] / 1.5
    )
    assert metrics_of("run")[-1]["lr"] > rate
    assert yaml.safe_load(Path("run/config.yaml").read_text())["gamma"] == 0.5


@pytest.mark.thorough
def test_the_linear_schedule_continues_towards_the_new_total():
    first = train_serially(lr=0.01, **EVERY_BATCH)
    lines = len(metrics_of("run"))
    resume(total_steps=400)
    assert metrics_of("run")[lines]["lr"] == pytest.approx(0.01 * (1 - first.steps / 400))


@pytest.mark.thorough
def test_a_resume_may_move_to_other_workers():
    first = train_serially()
    assert resume(serial=False, num_workers=6, total_steps=500).steps > first.steps
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (stored["num_workers"], stored["num_envs"], stored["batch_size"]) == (6, 6, 48)


@pytest.mark.parametrize("how", ["flipped", "cut", "empty"])
@pytest.mark.thorough_after(1)
def test_a_damaged_checkpoint_is_passed_over_and_the_curves_have_no_gap_or_overlap(how, caplog):
    train_serially(**EVERY_BATCH)
    *_, whole, newest = checkpoint_steps("run")
    damage(Path(f"run/checkpoints/step-{newest}.pt"), how)
    Path("run/checkpoints/best.pt").unlink()  # which may be as new
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"steps": 2')
    run = resume(total_steps=400)

    assert f"step-{newest}.pt is damaged" in caplog.text and f"falling back to step-{whole}.pt" in caplog.text
    lines = metrics_of("run")
    per_batch = lines[0]["gradient_steps"]
    assert [line["gradient_steps"] for line in lines] == list(
        range(per_batch, run.gradient_steps + 1, per_batch)
    )
    board = EventAccumulator("run").Reload()
    assert [event.step for event in board.Scalars("lr")] == [line["steps"] for line in lines]


@pytest.mark.parametrize("missing", [False, True])
def test_a_run_with_no_whole_checkpoint_never_starts_from_zero(missing):
    train_serially()
    for path in Path("run/checkpoints").iterdir():
        path.unlink() if missing else damage(path, "cut")
    before = metrics_of("run")
    with pytest.raises(axiomrl.SettingsError, match="no checkpoint to resume" if missing else "is damaged"):
        resume()
    assert metrics_of("run") == before


@pytest.mark.thorough
def test_a_kill_during_a_save_leaves_the_earlier_checkpoint(launch):
    first = train_serially()
    run = launch("--total-steps", 400, "--wrappers", f"{__name__}:killed_while_saving")
    assert run.wait() == -9
    assert Path("run/checkpoints/.partial-step-.pt").exists()
    assert checkpoint_steps("run")[-1] == first.steps
    assert resume(wrappers=[]).steps >= 400


def killed_while_saving(env):
    def die_in_a_checkpoint(descriptor):
        if "checkpoints" in str(Path(f"/proc/self/fd/{descriptor}").readlink()):
            os.kill(os.getpid(), 9)

    os.fsync = die_in_a_checkpoint
    return env


@pytest.mark.parametrize(
    "change", [{"hidden": [8]}, {"rnn": "gru"}, {"normalize_obs": False}, {"env": "Acrobot-v1"}]
)
def test_a_setting_that_would_change_the_model_is_refused_by_name(change):
    train_serially()
    before = Path("run/config.yaml").read_text()
    with pytest.raises(axiomrl.SettingsError, match=f"^{next(iter(change))} cannot change"):
        resume(**change)
    assert Path("run/config.yaml").read_text() == before


def test_the_same_command_resumes_a_run_whose_model_differs_from_its_preset():
    settings = {"env": "tests.toy_envs:Privileged", "config": "minigrid", "critic_keys": "secret"}
    assert (
        train_serially(**settings, max_seconds=100).steps
        < train_serially(**settings, total_steps=400, max_seconds="none").steps
    )
    assert yaml.safe_load(Path("run/config.yaml").read_text())["max_seconds"] is None


def test_a_run_resumes_after_its_envs_file_has_moved():
    Path("old").mkdir()
    Path("old/quiz.py").write_text("from tests.probes import Quiz")
    first = train_serially(env="old/quiz.py:Quiz")
    Path("old").rename("new")
    assert resume(env="new/quiz.py:Quiz", total_steps=400).steps > first.steps


def test_a_finished_run_is_left_as_it_is(caplog):
    first = train_serially()
    assert resume() == first
    assert "raise --total-steps" in caplog.text


@pytest.mark.thorough
def test_the_latest_few_the_best_and_the_milestones_are_kept():
    run = train_serially(**EVERY_BATCH, keep_checkpoints=2, milestone_every=300, total_steps=1000)
    lines = metrics_of("run")
    assert checkpoint_steps("run") == [lines[-2]["steps"], run.steps]
    milestones = sorted(int(path.stem.split("-")[1]) for path in Path("run").glob("*/milestone-*.pt"))
    assert milestones == [
        next(line["steps"] for line in lines if line["steps"] >= due) for due in (300, 600, 900)
    ]
    best = torch.load("run/checkpoints/best.pt")["counters"]["episodes"]["metrics"]
    assert best["episode_return"] == pytest.approx(max(line["episode_return"] or 0 for line in lines))


def test_init_from_starts_a_new_run_with_the_old_weights_and_model():
    train_serially(run_dir="old", hidden=[5], rnn="gru")
    run = train_serially(init_from="old", algo="ppo", total_steps=1)
    start = torch.load("run/checkpoints/step-0.pt")["algorithms"][0]
    lent = latest_checkpoint("old")["algorithms"][0]["policy"] | {"returns.count": torch.ones(())}
    torch.testing.assert_close(start["policy"], lent, atol=0, rtol=0)
    assert start["optimizer"]["steps"] == 0 and run.steps <= 32
    with pytest.raises(axiomrl.SettingsError, match="spaces of Acrobot-v1 differ"):
        train_serially(init_from="old", env="Acrobot-v1", run_dir="other")


def test_a_checkpoint_of_a_later_format_is_refused_and_left_alone():
    run = train_serially()
    path = Path(f"run/checkpoints/step-{run.steps}.pt")
    torch.save(torch.load(path) | {"format_version": 99}, path)
    with pytest.raises(axiomrl.SettingsError, match="needs a newer AxiomRL"):
        resume()
    assert path.exists()


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_a_run_of_each_format_version_opens_and_resumes(version, caplog):
    shutil.copytree(ROOT / f"tests/fixtures/format-{version}", "run")
    stored = metrics_of("run")
    assert axiomrl.load("run").act([0, 0, 0.1, 1]) == 1  # it pushes the cart under a falling pole
    assert resume(total_steps=stored[-1]["steps"] + 1).steps > stored[-1]["steps"]
    assert metrics_of("run")[: len(stored)] == stored
    assert "filled afresh" not in caplog.text  # format 4 holds a replay


@pytest.mark.thorough
def test_lines_beyond_the_checkpoint_that_a_run_goes_back_to_are_kept():
    train_serially(eval_every=100, eval_episodes=1, keep_checkpoints=9)
    axiomrl.train(run_dir="run", total_steps=400)
    names = ("metrics.jsonl", "evaluations.jsonl", "changes.jsonl")
    written = {name: Path("run", name).read_text().splitlines() for name in names}
    for steps in checkpoint_steps("run")[2:]:
        Path(f"run/checkpoints/step-{steps}.pt").unlink()
    axiomrl.train(run_dir="run", total_steps=150)
    for name, lines in written.items():
        discarded = Path("run/discarded", name).read_text().splitlines()
        assert discarded and {*lines} <= {*discarded, *Path("run", name).read_text().splitlines()}
