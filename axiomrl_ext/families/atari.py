"""Atari games from ale-py, with the usual preprocessing: 4 frames a step, 84 x 84, grey, stacks of 4."""

import inspect
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from axiomrl.envs.making.families import EnvFamily
from axiomrl.errors import SettingsError

FRAME_SKIP = STACK = 4
SHARED_OPTIONS = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
LOOP_OPTIONS = {"mode", "difficulty", "obs_type"}  # that ale-py's vector env lacks
CHANGE_THE_SCORE = {
    "episodic_life": "that of one life",
    "life_loss_info": "that of one life",
    "reward_clipping": "a sum of clipped rewards",
}
PLAIN_IDS = r"ALE/\w+-v5|\w+NoFrameskip-v[04]"


class Atari(EnvFamily):
    """Scores are the game's own, and an episode is a whole game: losing a life does not end it."""

    preset, extra, modules = "atari", "atari", ("ale_py", "cv2")
    fewest_native_envs = 1
    steps_tensors = False

    def matches(self) -> bool:
        by_name = re.fullmatch(PLAIN_IDS, self.name) is not None or self._is_older_id()
        return by_name and self.module in ("", "ale_py")

    def load(self) -> None:
        super().load()
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)

    def can_loop(self) -> bool:
        return not self._vector_options()

    def can_vectorize(self) -> bool:
        return self._spec().kwargs.get("obs_type", "rgb") == "rgb" and not LOOP_OPTIONS & self.kwargs.keys()

    def notices(self) -> list[str]:
        changing = (name for name in CHANGE_THE_SCORE if self.kwargs.get(name))
        return [
            f"With {name}, a return is {CHANGE_THE_SCORE[name]}, and not the game's score."
            for name in changing
        ]

    def make(self) -> gym.Env:
        env = self._make_with(frameskip=1)
        if len(env.observation_space.shape or ()) == 1:
            raise SettingsError(
                "the atari family takes screens only; for RAM, name a function that makes the env"
            )
        frames = gym.wrappers.AtariPreprocessing(env, frame_skip=FRAME_SKIP)
        # Padded as the vector env pads.
        return gym.wrappers.FrameStackObservation(frames, STACK, padding_type="zero")

    def make_vector(self, count: int, seed: int, threads: int) -> VectorEnv:
        from ale_py.vector_env import AtariVectorEnv

        declared, given = self._spec().kwargs, dict(self.kwargs)
        draws = given.pop("render_mode", None)
        options: dict[str, Any] = {name: declared[name] for name in SHARED_OPTIONS if name in declared}
        options |= {"reward_clipping": False, "use_fire_reset": False, "num_threads": min(threads, count)}
        env = AtariVectorEnv(declared["game"], count, **options | given)
        return ShowsObservation(env) if draws else env

    def _vector_options(self) -> set[str]:
        """The given options that only ale-py's vector env has."""
        from ale_py.vector_env import AtariVectorEnv

        in_both = {*SHARED_OPTIONS, "continuous", "continuous_action_threshold"}
        return (inspect.signature(AtariVectorEnv).parameters.keys() - in_both) & self.kwargs.keys()

    def _is_older_id(self) -> bool:
        """Whether it is one such as Pong-v4. Games are known by their files: importing ale-py is slow."""
        match = re.fullmatch(r"([A-Za-z0-9]+)-v[04]", self.name)
        package = find_spec("ale_py")
        is_others = self.name in gym.registry and "ale_py" not in str(gym.registry[self.name].entry_point)
        if is_others or not (match and package and package.origin):
            return False
        roms = (Path(package.origin).parent / "roms").glob("*.bin")
        return match[1] in {rom.stem.title().replace("_", "") for rom in roms}


class ShowsObservation(VectorWrapper):
    """The vector env cannot draw, so this shows the newest frame of what the agent sees."""

    def reset(self, **options: Any) -> Any:
        self._seen, _ = result = self.env.reset(**options)
        return result

    def step(self, actions: Any) -> Any:
        self._seen, *_ = result = self.env.step(actions)
        return result

    def render(self) -> Any:
        frames = self._seen[:, -1]
        return frames if frames.ndim == 4 else np.stack([frames] * 3, -1)
