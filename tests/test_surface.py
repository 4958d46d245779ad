"""A program written against a release keeps working. Lines are added to surface.txt, and never taken out."""

import json
from pathlib import Path

import axiomrl
from tests.commands import axiomrl_command
from tests.running import ROOT, SMALL, metrics_of, train_serially
from tests.surface import current, recorded


def test_nothing_that_was_offered_is_gone():
    assert sorted(recorded() - current()) == []


def test_all_that_is_offered_is_recorded():
    assert sorted(current() - recorded()) == [], "if these are meant to last, run: python -m tests.surface"


def test_a_run_writes_and_prints_every_key_that_it_did(capsys):
    stored, seen = ROOT / "tests/fixtures/format-3", []
    train_serially(callbacks=lambda run, _: seen.append(run))
    own = {key for key in metrics_of(stored)[-1] if not key.startswith(("policy/", "member/", "best_member"))}
    assert own - metrics_of("run")[-1].keys() == set()
    before, now = (json.loads((Path(each) / "summary.json").read_text()) for each in (stored, "run"))
    assert before.keys() <= now.keys()
    assert {"dir", "config", "steps"} <= vars(seen[0]).keys()
    axiomrl_command("eval", "run", "--json", "--episodes", 1)
    printed = json.loads(capsys.readouterr().out)
    assert {"mean_return", "std_return", "episodes", "mean_length", "steps", "seconds"} <= printed.keys()


def test_a_sampler_keeps_its_attributes_and_fields():
    with axiomrl.Sampler(serial=True, rnn="gru", env="tests.probes:SparseMask", **SMALL) as sampler:
        fields = "action_mask action log_prob version reward final terminated valid column state"
        assert set(fields.split()) <= next(sampler).keys()
        assert {"policy", "config", "steps"} <= vars(sampler).keys()
