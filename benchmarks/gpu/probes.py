"""What the checks learn from beyond tests/probes.py.

python -m benchmarks.gpu.probes ALGO writes the dataset for bc, iql or cql.
"""

import sys
import warnings

import gymnasium as gym
import numpy as np

from tests.probes import BoundedActions, Quiz

DATASET = "probe-v0"
DATASET_EPISODES = 100


class LateQuiz(Quiz):
    """A quiz in pictures, whose answer is the cue before this one: the older frame of a stack of two."""

    observation_space = gym.spaces.Box(0, 255, (9, 9), np.uint8)

    def observe(self) -> np.ndarray:
        """Lights the cue's third of the picture."""
        self.cues = [self.cues[1] if self.asked else self.cue, self.cue]
        return np.kron(255 * np.eye(3)[self.cue, :, None], np.ones((3, 9))).astype(np.uint8)

    def answer(self) -> int:
        """Returns the cue of the step before."""
        return self.cues[0]


def stacked_quiz() -> gym.Env:
    """Returns a LateQuiz that shows its last two frames."""
    return gym.wrappers.FrameStackObservation(LateQuiz(), 2)


def homing(observation: dict) -> object:
    """A teacher for the stand-in simulators, which steers to the origin and brakes."""
    seen = observation["policy"]
    return -4 * seen[..., :2] - 1.5 * seen[..., 2:]


def write_dataset(algo: str) -> None:
    """bc gets right answers to clone. iql and cql get random ones, so they have to use the rewards."""
    import minari
    from minari.data_collector import EpisodeBuffer

    env, episodes = BoundedActions() if algo == "iql" else Quiz(), []
    env.action_space.seed(0)
    for seed in range(DATASET_EPISODES):
        observations, actions, rewards, ends = [env.reset(seed=seed)[0]], [], [], []
        while not any(ends):
            actions.append(env.answer() if algo == "bc" else env.action_space.sample())
            observation, reward, terminated, _, _ = env.step(actions[-1])
            observations.append(observation)
            rewards.append(reward)
            ends.append(terminated)
        steps = {"observations": np.array(observations), "actions": np.array(actions), "rewards": rewards}
        episodes.append(EpisodeBuffer(**steps, terminations=ends, truncations=[False] * len(ends)))
    with warnings.catch_warnings(action="ignore"):  # about the author and other metadata
        minari.create_dataset_from_buffers(
            DATASET, episodes, observation_space=env.observation_space, action_space=env.action_space
        )


if __name__ == "__main__":
    write_dataset(sys.argv[1])
