"""Stand-ins for the packages of Isaac Lab 2.3, Isaac Lab 3.0 and ManiSkill 3.0, none of which runs here.

Each has the modules, names and conventions that its family relies on, around a toy task.
"""

import signal
import sys
from contextlib import contextmanager
from dataclasses import MISSING
from importlib.machinery import ModuleSpec
from types import ModuleType
from types import SimpleNamespace as Cfg

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from tests.simulators import SAME_STEP, box


def install(monkeypatch, modules):
    for name, contents in modules.items():
        module = ModuleType(name)
        vars(module).update(contents, __spec__=ModuleSpec(name, None))
        monkeypatch.setitem(sys.modules, name, module)


def register(monkeypatch, name, entry_point, **kwargs):
    spec = EnvSpec(name, entry_point, kwargs=kwargs, disable_env_checker=True)
    monkeypatch.setitem(gym.registry, name, spec)


class IsaacTask(gym.Env):
    """Pays 1 a step. Like some direct tasks, it draws its episodes' ages when all envs are reset."""

    metadata = {"render_modes": [None, "human", "rgb_array"]}
    made = []

    def __init__(self, cfg, **_):
        assert IsaacLab.apps, "the app must be started first"
        self.cfg, self.num_envs, self.extras = cfg, cfg.scene.num_envs, {}
        self.max_episode_length = round(10 * cfg.episode_length_s)
        self.single_observation_space = spaces.Dict([(group, box(1)) for group in cfg.groups])
        self.single_action_space = cfg.action_space
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)
        self.common_step_counter, self.actions, self.is_closed = 0, [], False
        self.made.append(self)

    def reset(self, seed=None, options=None):
        self.episode_length_buf = torch.randint_like(self.episode_length_buf, self.max_episode_length)
        return self._observe(), self.extras

    def step(self, action):
        assert action.ndim == 2
        self.actions.append(action)
        self.episode_length_buf += 1
        self.common_step_counter += 1
        if (timed_out := self.episode_length_buf >= self.max_episode_length).any():
            if getattr(self.cfg, "compute_final_obs", False):
                self.extras["final_obs"] = self._observe()
            self.extras["log"] = {"Episode_Reward/alive": torch.tensor(self.cfg.rewards.alive.weight)}
            self.episode_length_buf[timed_out] = 0
        reward = torch.full((self.num_envs,), self.cfg.rewards.alive.weight)
        return self._observe(), reward, torch.zeros_like(timed_out), timed_out, self.extras

    def close(self):
        self.is_closed = True

    def _observe(self):
        return dict.fromkeys(self.cfg.groups, self.episode_length_buf[:, None].float())


class IsaacLab:
    """Installs one version. `apps` lists the arguments and the command line of each start of the app."""

    apps = []

    def __init__(self, monkeypatch, version):
        self.monkeypatch, self.version = monkeypatch, version
        monkeypatch.setattr(IsaacLab, "apps", [])
        monkeypatch.setattr(IsaacTask, "made", [])
        app, utils = {"AppLauncher": self.app_launcher}, {"load_cfg_from_registry": self.load_cfg}
        if version == 3:
            app = {"launch_simulation": self.launch_simulation}
            utils = {"resolve_task_config": self.resolve_task_config}
        modules = {"isaaclab": {}, "isaaclab.app": app, "isaaclab_tasks": {}, "isaaclab_tasks.utils": utils}
        install(monkeypatch, modules)

    def add_task(self, agent=None, **fields):
        """Returns its id for --env. `agent` has the fields of its config for rsl_rl, if it has one."""

        def env_cfg():
            usual = {"scene": Cfg(num_envs=4096), "sim": Cfg(device="cuda:0"), "seed": None}
            usual |= {"episode_length_s": 0.5, "is_finite_horizon": False, "action_space": box(2)}
            usual |= {"groups": ("policy", "critic"), "rewards": Cfg(alive=Cfg(func=len, weight=1.0))}
            return Cfg(**usual | ({"compute_final_obs": False} if self.version == 3 else {}) | fields)

        entry_points = {"env_cfg_entry_point": env_cfg}
        if agent is not None:
            usual = {"obs_groups": MISSING, "clip_actions": None}
            entry_points["rsl_rl_cfg_entry_point"] = lambda: Cfg(**usual | agent)
        name = "Isaac-Ant" if self.version == 3 else "Isaac-Ant-v0"
        register(self.monkeypatch, name, IsaacTask, **entry_points)
        return f"isaaclab:{name}"

    def app_launcher(self, **arguments):
        assert not self.apps, "a process can hold one app"
        self.apps.append((arguments, sys.argv[1:]))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    def load_cfg(self, task, key):
        assert self.apps, "version 2 imports its tasks' configs only after the app has started"
        return gym.spec(task).kwargs[key]()

    def resolve_task_config(self, task, agent_key, overrides=None):
        assert overrides is not None, "it would parse the command line"
        entry_points = gym.spec(task).kwargs
        return entry_points["env_cfg_entry_point"](), agent_key and entry_points[agent_key]()

    @contextmanager
    def launch_simulation(self, cfg, arguments):
        self.apps.append((arguments, sys.argv[1:]))
        yield
        raise AssertionError("closing the app ends the process")


class ManiTask(gym.Env):
    """A point must reach the origin. A step pays up to 0.8 for being near, and 1 for success, which ends it.

    With `outcome="fail"`, it has no success, and leaving the arena ends it.
    """

    metadata = {"render_modes": ["rgb_array"]}
    single_observation_space, single_action_space = box(2), spaces.Box(-1, 1, (2,))

    def __init__(
        self,
        num_envs=1,
        sim_backend="auto",
        render_backend="gpu",
        render_mode=None,
        reconfiguration_freq=0,
        outcome="success",
    ):
        if sim_backend == "auto":
            sim_backend = "physx_cuda" if num_envs > 1 else "physx_cpu"
        assert num_envs == 1 or sim_backend.startswith("physx_cuda")
        self.num_envs, self.backends, self.render_mode = num_envs, (sim_backend, render_backend), render_mode
        self.reconfiguration_freq, self.outcome, self.limit = reconfiguration_freq, outcome, 50
        self.place, self.elapsed_steps = torch.zeros(num_envs, 2), torch.zeros(num_envs, dtype=torch.int32)

    def get_info(self):
        distance = self.place.norm(dim=1)
        return {self.outcome: distance < 0.15 if self.outcome == "success" else distance > 2}

    def reset(self, seed=None, options=None):
        chosen = (options or {}).get("env_idx", slice(None))
        self.place[chosen], self.elapsed_steps[chosen] = 2 * torch.rand_like(self.place[chosen]) - 1, 0
        return self.place.clone(), self.get_info()

    def step(self, action):
        self.place += 0.1 * action
        self.elapsed_steps += 1
        info = self.get_info()
        reward = 0.8 * (1 - self.place.norm(dim=1).tanh())
        reward = torch.where(info["success"], 1, reward) if "success" in info else reward
        return self.place.clone(), reward, info[self.outcome].clone(), self.elapsed_steps >= self.limit, info

    def render(self):
        assert self.render_mode == "rgb_array"
        return torch.from_numpy(np.zeros((self.num_envs, 16, 16, 3), np.uint8))


class ManiSkillVectorEnv(gym.vector.VectorEnv):
    metadata = SAME_STEP

    def __init__(self, env, ignore_terminations=False, record_metrics=False):
        self._env, self.num_envs = env, env.unwrapped.num_envs
        assert ignore_terminations or not self.unwrapped.reconfiguration_freq or self.num_envs == 1
        self.ignore_terminations, self.record_metrics = ignore_terminations, record_metrics
        self.single_observation_space = self.unwrapped.single_observation_space
        self.single_action_space = self.unwrapped.single_action_space
        self._once = torch.zeros(self.num_envs, dtype=torch.bool)

    @property
    def unwrapped(self):
        return self._env.unwrapped

    def reset(self, *, seed=None, options=None):
        self._once[(options or {}).get("env_idx", slice(None))] = False
        return self._env.reset(seed=seed, options=options)

    def step(self, actions):
        observation, reward, terminated, truncated, info = self._env.step(actions)
        outcome = self.unwrapped.outcome
        self._once |= info[outcome]
        if self.record_metrics:
            info["episode"] = {f"{outcome}_once": self._once.clone()}
        if self.ignore_terminations:
            terminated[:] = False
        if (ended := terminated | truncated).any():
            finals = {"final_observation": observation, "final_info": info}
            observation, info = self.reset(options={"env_idx": ended.nonzero()[:, 0]})
            info |= finals | {f"_{name}": ended for name in finals}
        return observation, reward, terminated, truncated, info

    def render(self):
        return self.unwrapped.render()


def install_mani_skill(monkeypatch):
    register(monkeypatch, "PickCube-v1", ManiTask)
    modules = {
        "mani_skill": {},
        "mani_skill.utils.registration": {"REGISTERED_ENVS": {"PickCube-v1": ManiTask}},
        "mani_skill.vector.wrappers.gymnasium": {"ManiSkillVectorEnv": ManiSkillVectorEnv},
    }
    install(monkeypatch, modules)
