"""Stand-ins for batched simulators. All step torch tensors."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

CPU = torch.device("cpu")
SAME_STEP = {"autoreset_mode": AutoresetMode.SAME_STEP}


def box(size):
    return spaces.Box(-np.inf, np.inf, (size,))


class Undeclared(gym.Env):
    """As Isaac Lab: no declared mode, no final observation, a `critic` group, and scalars under `log`.

    A point must reach the origin within 50 steps. Standing still returns 12, and a good policy 44 or more.
    Only one may live in a process, and each notes its size and its process in the file `built`.
    """

    is_alive, horizon = False, 50
    single_observation_space, single_action_space = spaces.Dict(policy=box(4), critic=box(6)), box(2)

    def __init__(self, num_envs, device="cpu", built=""):
        if Undeclared.is_alive:
            raise RuntimeError("a simulation already exists in this process")
        Undeclared.is_alive = True
        if built:
            with Path(built).open("a") as file:
                print(num_envs, os.getpid(), file=file)
        self.num_envs, self.extras = num_envs, {}
        self.state = torch.zeros(num_envs, 6, device=device)  # place, speed, wind
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long, device=device)

    def reset(self, *, seed=None, options=None):
        self._restart(torch.ones_like(self.episode_length_buf, dtype=torch.bool))
        return self._observe(), self.extras

    def step(self, action):
        place, speed, wind = self.state.split(2, 1)
        speed.lerp_(action.clamp(-1, 1) + wind, 0.2)
        place.add_(speed, alpha=0.2)
        self.episode_length_buf += 1
        distance = place.norm(dim=1)
        terminated, truncated = distance > 3, self.episode_length_buf >= self.horizon
        if (ended := terminated | truncated).any():
            self.extras["log"] = {"distance": distance[ended].mean(), "level": 3.0}
            self.before_restart(ended, distance)
            self._restart(ended)
        return self._observe(), 1 - distance.clamp(max=1), terminated, truncated, self.extras

    def before_restart(self, ended, distance):
        pass

    def close(self):
        Undeclared.is_alive = False

    def _restart(self, which):
        fresh = 2 * torch.rand_like(self.state) - 1
        self.state[which] = (fresh * fresh.new_tensor([1, 1, 0, 0, 0.1, 0.1]))[which]
        self.episode_length_buf[which] = 0

    def _observe(self):
        return {"policy": self.state[:, :4].clone(), "critic": self.state.clone()}


class NoFinal(Undeclared):
    """Declares its mode, and still gives no final observation."""

    metadata = SAME_STEP


class OlderNames(NoFinal):
    """As ManiSkill: `final_observation` and `final_info`, for all envs, with a mask."""

    def before_restart(self, ended, distance):
        self.extras |= {
            "final_observation": self._observe(),
            "final_info": {"success": distance < 0.2, "round": 7},
        }
        self.extras |= {"_final_observation": ended, "_final_info": ended}


class Failing(NoFinal):
    """Fails once, at its step `at`, if it is the one to delete the file `marker`. It may be slow to start."""

    def __init__(self, num_envs, fault="", at=20, marker="", start_seconds=0, built=""):
        super().__init__(num_envs, built=built)
        time.sleep(start_seconds)
        self.fault, self.steps_left, self.marker = fault, at, marker

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps_left -= 1
        if self.steps_left or not self._is_to_fail():
            return observation, reward, *rest
        if self.fault == "raise":
            raise RuntimeError("the solver diverged")
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        time.sleep(600 * (self.fault == "hang"))
        observation["policy"][2, 1] = np.nan if self.fault == "nan" else 0
        reward[3] = np.inf if self.fault == "reward" else 0
        return observation, reward[:1] if self.fault == "shape" else reward, *rest

    def _is_to_fail(self):
        try:
            return not self.marker or not Path(self.marker).unlink()
        except FileNotFoundError:
            return False


class Scripted:
    """Shows (env, episode, age), and pays env + age / 8. It never waits for its device.

    An episode of env i lasts 1 + (i + episode) % `longest` steps, and every other one times out. All that it
    gives lies in tensors that it reuses.
    """

    single_observation_space, single_action_space = box(3), spaces.Discrete(3)

    def __init__(self, num_envs, device="cpu", mode="SameStep", finals="final_obs", longest=5):
        self.metadata = {"autoreset_mode": mode} if mode else {}
        self.mode, self.finals, self.longest = mode or "SameStep", finals, longest
        self.seen, self.final = torch.zeros(2, num_envs, 3, device=device)
        self.seen[:, 0] = torch.arange(num_envs, device=device)
        self.reward = torch.zeros(num_envs, device=device)
        self.ended = torch.zeros(num_envs, dtype=torch.bool, device=device)

    def reset(self, *, seed=None, options=None):
        if options:
            self._restart(torch.as_tensor(options["reset_mask"], device=self.seen.device))
        else:
            self.seen[:, 1:], self.ended[:] = 0, False
        return self.seen, {}

    def step(self, action):
        env, episode, age = self.seen.unbind(1)
        waiting = self.ended.clone() if self.mode == "NextStep" else torch.zeros_like(self.ended)
        self.reward.copy_(torch.where(waiting, 0, env + age / 8))
        age += 1
        self.ended.copy_((age > (env + episode) % self.longest) & ~waiting)
        truncated = self.ended & (episode % 2 == 1)
        info = {"age": age.clone(), "log": {"envs": torch.full_like(age[0], len(age))}}
        self.final.copy_(self.seen)
        if self.mode == "SameStep" and self.finals == "listed":
            info["final_obs"] = [
                row if ended else None for row, ended in zip(self.final, self.ended, strict=True)
            ]
        elif self.mode == "SameStep" and self.finals:
            info[self.finals] = self.final
        if self.mode != "Disabled":
            self._restart(waiting if self.mode == "NextStep" else self.ended)
        return self.seen, self.reward, self.ended & ~truncated, truncated, info

    def _restart(self, which):
        self.seen[:, 1] += which
        self.seen[:, 2] *= ~which


class TimeLimited:
    """Pays 0 on leaving the start, and then 1 a step. With gamma 0.9, the value of [1] is 10.

    Treating its time-out as an end gives about 2.3, and bootstrapping from the next start about 7.8.
    """

    metadata = SAME_STEP
    single_observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, num_envs, finals="", limit=5, box_actions=False):
        self.age, self.finals, self.limit = torch.zeros(num_envs), finals, limit
        self.single_action_space = box(1) if box_actions else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.age.zero_()[:, None], {}

    def step(self, action):
        reward, self.age = self.age.clamp(max=1), self.age + 1
        ended = self.age == self.limit
        info = {self.finals: torch.ones(len(ended), 1)} if self.finals else {}
        self.age *= ~ended
        return self.age.clamp(max=1)[:, None], reward, torch.zeros_like(ended), ended, info


class Recall:
    """Shows a cue, and two steps later pays 1 for naming it. Its envs are out of step with each other."""

    metadata = SAME_STEP
    single_observation_space, single_action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(3)

    def __init__(self, num_envs, device="cpu"):
        self.age = torch.arange(num_envs, device=device) % 3

    def reset(self, *, seed=None, options=None):
        self.cue = torch.randint_like(self.age, 3)
        return self._observe(), {}

    def step(self, action):
        ended = self.age == 2
        reward = ((action == self.cue) & ended).float()
        self.age, self.cue = (self.age + 1) % 3, torch.where(ended, torch.randint_like(self.cue, 3), self.cue)
        return self._observe(), reward, ended, torch.zeros_like(ended), {}

    def _observe(self):
        return torch.nn.functional.one_hot(torch.where(self.age == 0, self.cue, 3), 4).float()


class EitherSimulator:
    """Pays for a high action, of either kind, for five steps. A mask forbids the highest."""

    metadata = SAME_STEP

    def __init__(self, num_envs, box, masked, agents=()):
        seen, acted = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(3)
        self.batched_agents, self.num_envs = agents, num_envs
        self.single_observation_space, self.single_action_space = (
            spaces.Dict([(agent, each) for agent in agents]) if agents else each for each in (seen, acted)
        )
        self.info = {"action_mask": torch.tensor([[1, 1, 0]] * num_envs)} if masked else {}

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self._observe(), self.info

    def step(self, action):
        assert not (self.info and (action == 2).any())
        self.steps += 1
        ended = torch.full((self.num_envs,), self.steps % 5 == 0)
        paid = {agent: action[agent].flatten() for agent in self.batched_agents} or action.flatten()
        return self._observe(), paid, ended, torch.zeros_like(ended), self.info

    def _observe(self):
        draws = {agent: 2 * torch.rand(self.num_envs, 2) - 1 for agent in self.batched_agents or [None]}
        return draws if self.batched_agents else draws[None]


class UnlikeAgents:
    """A chooser names its cue, and a pusher pushes towards its own. Each earns 1 at best, in one step."""

    metadata, batched_agents = SAME_STEP, ("chooser", "pusher")
    single_observation_space = spaces.Dict(chooser=spaces.Discrete(3), pusher=spaces.Box(-1, 1, (1,)))
    single_action_space = spaces.Dict(chooser=spaces.Discrete(3), pusher=spaces.Box(-2, 2, (2,)))

    def __init__(self, num_envs, device="cpu"):
        self.ended = torch.ones(num_envs, dtype=torch.bool, device=device)

    def reset(self, *, seed=None, options=None):
        self.cue, self.side = (torch.randint(n, self.ended.shape, device=self.ended.device) for n in (3, 2))
        return {"chooser": self.cue, "pusher": 2.0 * self.side[:, None] - 1}, {}

    def step(self, action):
        pushed = (action["pusher"][:, 1] > 0) == self.side
        rewards = {"chooser": (action["chooser"] == self.cue).float(), "pusher": pushed.float()}
        return self.reset()[0], rewards, self.ended, ~self.ended, {}


class LastPay(Recall):
    """Shows its cue throughout, and pays only in the step that times out, with no final observation."""

    def step(self, action):
        observation, reward, ended, never, info = super().step(action)
        return observation, reward, never, ended, info

    def _observe(self):
        return torch.cat([torch.nn.functional.one_hot(self.cue, 3), self.age[:, None] / 2], 1)


class Quirky(Scripted):
    """Sets torch's switches, uses autograd, gives a plain flag, and fills its info with odd things."""

    def __init__(self, num_envs, device=CPU):
        assert device.type == "cpu"
        torch.set_default_dtype(torch.float64)
        super().__init__(num_envs, longest=1)

    def step(self, action):
        assert torch.get_default_dtype() == torch.float64
        place = torch.ones(len(action), requires_grad=True)
        (force,) = torch.autograd.grad(place.square().sum(), place, create_graph=True)
        odd = {"count": np.ones(len(action), np.uint32), "text": np.array(["a"]), "grid": torch.ones(2, 3)}
        return super().step(action)[0], force, True, False, odd | {"ids": torch.arange(len(action))}


class MaskedAgents(EitherSimulator):
    """Two agents, whose masks are in the info under the agent's name or under the mask's."""

    def __init__(self, num_envs, agent_first):
        super().__init__(num_envs, box=False, masked=False, agents=["left", "right"])
        masks = dict.fromkeys(self.batched_agents, torch.tensor([[1, 1, 0]] * num_envs))
        self.masks = (
            {agent: {"action_mask": mask} for agent, mask in masks.items()}
            if agent_first
            else {"action_mask": masks}
        )

    def reset(self, **options):
        return super().reset(**options)[0], self.masks

    def step(self, action):
        assert not any((each == 2).any() for each in action.values())
        return *super().step(action)[:4], self.masks
