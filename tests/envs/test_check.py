import numpy as np
import pytest

from axiomrl.config.settings import Config
from axiomrl.envs.checks.api import check
from tests.probes import Quiz


class Flawed(Quiz):
    def __init__(self, flaw):
        self.flaw, self.resets = flaw, 0

    def reset(self, **options):
        self.resets += 1
        observation, info = super().reset(**options)
        return (observation / self.resets if self.flaw == "seed" else observation), info

    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        if self.flaw == "raise":
            raise OSError("unplugged")
        if self.flaw == "old api":
            return observation, reward, terminated, info
        changed = {"bounds": observation + 1.5, "shape": observation[:2], "nan": observation * np.nan}
        reward = [reward, reward] if self.flaw == "reward" else reward
        return (
            changed.get(self.flaw, observation),
            reward,
            terminated,
            0 if self.flaw == "flags" else False,
            info,
        )


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("bounds", "which is outside Box"),
        ("shape", "has the shape (2,), but its space has (3,)"),
        ("nan", "observation holds NaN"),
        ("reward", "the reward must be a number"),
        ("flags", "must be bools"),
        ("old api", "step() must return"),
        ("raise", "OSError: unplugged"),
        ("seed", "two different observations"),
    ],
)
def test_each_flaw_is_named_once(flaw, message):
    (fault,) = check(Config(env=f"{__name__}:Flawed", env_kwargs={"flaw": flaw}), 30).faults.values()
    assert message in fault


@pytest.mark.parametrize(
    "env",
    [
        "Pendulum-v1",
        "tests.probes:SparseMask",
        "tests.probes:NestedObservation",
        "tests.toy_envs:MaskInInfo",
        "tests.toy_envs:MixedActions",
        "tests.torch_parts:TensorQuiz",
    ],
)
def test_a_sound_env_has_no_faults_and_a_cost(env):
    findings = check(Config(env=env), 30)
    assert findings.faults == {}
    assert findings.facts[-1].startswith("A step costs")
