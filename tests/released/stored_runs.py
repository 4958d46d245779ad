"""What is asked of the runs in tests/fixtures/format-N-runs. Never change them."""

import numpy as np

import axiomrl

STEPS, RESET_AT = 6, 3
GOALS = ("achieved_goal", "desired_goal")
POLICIES = {
    "population": [{}, {"member": 0}, {"member": 1}],
    "policies": [{"policy": "red_0"}, {"policy": "blue_0"}],
    "policies-replay": [{"policy": "left"}, {"policy": "right"}],
    "tasks": [{"task": "short"}, {"task": "long"}],
}


def agents_of(run, name):
    return [axiomrl.load(run, **choice, trust_code=True) for choice in POLICIES.get(name, [{}])]


def observations(name, step):
    """A batch of two."""
    numbers = np.sin(np.arange(8) * 1.3 + step * 0.9).astype(np.float32).reshape(2, 4)
    if name == "hindsight":
        return {"observation": numbers} | {goal: numbers[:, [at]] for at, goal in enumerate(GOALS)}
    return numbers[:, :3] if name == "legacy-sac" else numbers


def trace(agent, name):
    """Values, distributions and greedy actions over some steps. Halfway, one row starts a new episode."""
    told = {"value": [], "probabilities": [], "action": []}
    for step in range(STEPS):
        if step == RESET_AT:
            agent.reset([True, False])
        seen = observations(name, step)
        told["value"] += np.ravel(agent.value(seen)).tolist()
        told["probabilities"] += np.ravel(agent.probabilities(seen)).tolist()
        told["action"] += np.ravel(agent.act(seen)).tolist()
    return told


def answers(run, name):
    """Those of each policy, and the greedy return where the env is not random."""
    told = {
        f"{index}/{key}": numbers
        for index, agent in enumerate(agents_of(run, name))
        for key, numbers in trace(agent, name).items()
    }
    if not name.startswith("legacy"):
        told["return"] = [axiomrl.evaluate(run, episodes=2, trust_code=True)["mean_return"]]
    return told
