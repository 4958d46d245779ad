import pytest

from axiomrl.config.settings import Config
from axiomrl.runtime.profiling import bottleneck


@pytest.mark.parametrize(
    ("inference", "workers", "busy", "expected"),
    [
        ("local", 8, (0.55, 0.44, 0.7), "workers"),
        ("local", 8, (0.3, 0.4, 1.0), "learner"),
        ("central", 8, (0.4, 0.95, 0.5), "inference"),
        ("central", 64, (0.11, 0.5, 0.3), "workers"),
        ("central", 8, (0.3, 0.3, 0.1), "waiting"),
    ],
)
def test_the_stage_that_is_full_is_named(inference, workers, busy, expected):
    shares = dict(zip(("workers", "inference", "learner"), busy, strict=True))
    assert bottleneck(shares, Config(inference=inference, num_workers=workers), cpus=8) == expected
