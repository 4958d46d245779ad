"""A program that follows the manual of 1e95a86 runs unchanged. With --runxfail, all of it passes there."""

import pytest

import axiomrl
from tests.released import manual


def listed_change(reason, error):
    return pytest.mark.xfail(reason=f"CHANGELOG.md: {reason}", raises=error, strict=True)


MARKS = {
    "use_a_copy_of_pqn": listed_change("ReturnNormalizer.bound is gone.", axiomrl.RunError),
    "use_a_copy_of_fasttd3_with_even_atoms": listed_change("RewardUnit takes no `legacy`.", TypeError),
    "use_a_sweep": pytest.mark.thorough,
    "use_an_env_family": pytest.mark.thorough,
    "use_an_onnx_export": pytest.mark.thorough,
    "use_plots_and_videos": pytest.mark.thorough,
    "use_check": pytest.mark.thorough,
    "use_workers": pytest.mark.thorough,
}
PARTS = [name for name in vars(manual) if name.startswith("use_")]


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize("part", [pytest.param(name, marks=MARKS.get(name, ())) for name in PARTS])
@pytest.mark.thorough_after(14)
def test_the_manuals_program_runs(part):
    getattr(manual, part)()
