"""Atari games from ale-py, with the usual preprocessing: 4 frames a step, 84 x 84, grey, stacks of 4."""

import re
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from axiomrl.envs.families import EnvFamily
from axiomrl.errors import SettingsError

FRAME_SKIP = STACK = 4
SHARED_OPTIONS = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode")


class Atari(EnvFamily):
    """Scores are the game's own, and an episode is a whole game: losing a life does not end it."""

    preset, extra, modules = "atari", "atari", ("ale_py", "cv2")
    fewest_native_envs, steps_tensors = 1, False

    def matches(self) -> bool:
        by_name = re.fullmatch(r"ALE/\w+-v5|\w+NoFrameskip-v[04]", self.name) is not None
        return by_name and self.module in ("", "ale_py")

    def load(self) -> None:
        super().load()
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)

    def can_vectorize(self) -> bool:
        return self._spec().kwargs.get("obs_type", "rgb") == "rgb"

    def make(self) -> gym.Env:
        env = self._make_with(frameskip=1)
        if len(env.observation_space.shape or ()) == 1:
            raise SettingsError(
                "the atari family takes screens only; for RAM, name a function that makes the env"
            )
        frames = gym.wrappers.AtariPreprocessing(env, frame_skip=FRAME_SKIP)
        return gym.wrappers.FrameStackObservation(frames, STACK)

    def make_vector(self, count: int, seed: int, threads: int) -> VectorEnv:
        from ale_py.vector_env import AtariVectorEnv

        declared = self._spec().kwargs
        options: dict[str, Any] = {name: declared[name] for name in SHARED_OPTIONS if name in declared}
        options |= {"reward_clipping": False, "use_fire_reset": False, "num_threads": min(threads, count)}
        return AtariVectorEnv(declared["game"], count, **options | self.kwargs)
