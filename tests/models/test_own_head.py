"""A head of the user's: the manual's autoregressive one, and heads that break the contract."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

import axiomrl
from axiomrl.errors import SettingsError
from axiomrl.models import Distribution, Head
from tests.batches import VECTOR, acted_batch, make_policy
from tests.commands import axiomrl_command
from tests.experiment.test_export import served
from tests.own_heads import Plain
from tests.running import ROOT, train_serially, weights_of
from tests.test_manual import blocks

DOORS, TRIES = 4, 5
MANUALS = {"head": "heads.py:Autoregressive", "head_kwargs": {"width": 32}}


class Doors(gym.Env):
    """A prize lies behind one of four doors. An action is a door and a key, and only a door's own key fits.

    Nothing shows which doors were tried. So the best policy picks a door at random, and then its key.
    """

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.MultiDiscrete([DOORS, DOORS])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prize, self.tries = self.np_random.integers(DOORS), 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.tries += 1
        is_found = bool(action[0] == action[1] == self.prize)
        return np.ones(1, np.float32), float(is_found), is_found or self.tries == TRIES, False, {}


ON_DOORS = {"env": f"{__name__}:Doors", "hidden": 8}


@pytest.fixture
def manuals_file():
    (text,) = (block for block in blocks(ROOT / "docs/networks.md", "python") if "# heads.py" in block)
    Path("heads.py").write_text(text)


def chance_of_the_prize(per_try):
    """For the chances [..., doors] that a try opens each door."""
    return (1 - (1 - per_try) ** TRIES).mean(-1)


@pytest.mark.thorough
def test_the_manuals_autoregressive_head_learns_what_independent_choices_cannot(manuals_file):
    doors, keys = np.random.default_rng(0).dirichlet([0.3] * DOORS, (2, 100_000))
    independent = chance_of_the_prize(np.concatenate([doors * keys, doors**2])).max()
    best = chance_of_the_prize(np.full(DOORS, 1 / DOORS))
    assert independent < 0.4 < 0.75 < best
    settings = {"algo": "ppo", "num_envs": 32, "rollout": 16, "minibatches": 2, "lr": 0.01}
    train_serially(**ON_DOORS | MANUALS | settings, entropy_weight=0.05, total_steps=15_000)
    drawn = axiomrl.load("run").act(np.ones((20_000, 1)), stochastic=True)
    assert chance_of_the_prize((drawn[:, :, None] == np.arange(DOORS)).all(1).mean(0)) > 0.65


@pytest.mark.parametrize("critic", ["shared", "separate"])
def test_learning_finds_the_log_probabilities_of_acting_also_where_a_mask_allows_nothing(
    critic, manuals_file
):
    info = {"action_mask": np.ones(5)}
    policy = make_policy(actions=spaces.MultiDiscrete([2, 3]), info=info, critic=critic, rnn="gru", **MANUALS)
    batch = acted_batch(policy)
    batch["action_mask"] = torch.rand(batch["action_mask"].shape) < 0.5
    rows = {name: batch[name][0] for name in ("observation", "action_mask", "state")}
    action, log_prob, _ = policy.act(rows)
    assert not policy.layout.actions.forbidden(action.numpy(), rows["action_mask"].numpy()).any()
    batch["action"][0] = action
    output = policy(batch)
    assert_close(output.log_prob[0], log_prob)
    assert_close(output.value, batch["acted_value"])
    assert output.log_prob.min() > -20  # although later rows hold actions that their masks forbid


def test_its_draws_follow_the_given_generator_and_leave_the_default_one_alone():
    policy = make_policy(actions=VECTOR, head="tests.own_heads:Plain")
    rows, before = policy.blank_rows(3), torch.get_rng_state()
    first, second = (torch.Generator().manual_seed(1) for _ in range(2))
    drawn = [policy.act(rows, rng).action for rng in (first, second, first)]
    assert drawn[0].equal(drawn[1]) and not drawn[0].equal(drawn[2])
    assert torch.get_rng_state().equal(before)


def test_a_run_keeps_its_head_and_others_must_trust_it(manuals_file, monkeypatch, tmp_path):
    train_serially(**ON_DOORS | MANUALS, total_steps=32)
    seen = np.linspace(-9, 9, 20)[:, None]
    actions = axiomrl.load("run").act(seen)
    Path("heads.py").write_text("raise RuntimeError")
    with torch.inference_mode():
        assert np.array_equal(axiomrl.load("run").act(seen), actions)
    assert axiomrl.train(run_dir="run", total_steps=100).steps >= 100
    with pytest.raises(SettingsError, match="Autoregressive has no method `distribution`"):
        axiomrl.load("run").probabilities(seen)
    shutil.copytree("run", "given")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "somebody else"))
    with pytest.raises(SettingsError, match=r"--head .*heads\.py:Autoregressive"):
        axiomrl.load("given")
    axiomrl.load("given", trust_code=True)


@pytest.mark.thorough
@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
@pytest.mark.parametrize("own", [ON_DOORS | MANUALS, {"head": "tests.own_heads:Plain"}])
def test_an_export_acts_as_the_agent_does(own, suffix, manuals_file):
    train_serially(**own, normalize_obs=False)
    axiomrl_command("export", "run", "--output", file := Path(f"policy{suffix}"))
    agent = axiomrl.load("run")
    seen = np.random.default_rng(0).normal(0, 5, (50, *agent.policy.layout.observations[0].shape))
    assert np.array_equal(served(file)([np.float32(seen)])[0], agent.act(seen))


@pytest.mark.thorough
def test_a_deterministic_run_repeats_in_processes(manuals_file):
    settings = ON_DOORS | MANUALS | {"deterministic": True, "num_workers": 2, "total_steps": 300}
    train_serially(**settings)
    train_serially(**settings, serial=False, run_dir="apart")
    assert weights_of("run").equal(weights_of("apart"))


@pytest.mark.gpu
@pytest.mark.thorough
@pytest.mark.parametrize("cuda_graphs", [True, False])
def test_the_manuals_head_trains_on_a_gpu(cuda_graphs, manuals_file):
    run = train_serially(**ON_DOORS | MANUALS, device="cuda", cuda_graphs=cuda_graphs)
    assert (run.status, run.restarts) == ("finished", 0) and run.gradient_steps


class Told(Plain):
    def distribution(self, features, mask):
        return Distribution(self.of(features, mask).probs[:, 0])


def test_an_agent_gives_the_probabilities_of_a_head_that_has_them():
    policy = make_policy(head=f"{__name__}:Told").requires_grad_(False)
    logits = policy.head.network.outputs(policy.actor(policy.prepare(policy.blank_rows(1))))
    assert axiomrl.Agent(policy).probabilities(np.zeros(4)) == pytest.approx(logits.softmax(1)[0].numpy())


def changed(method, change):
    """`Plain`, with that change to one method's result."""

    def broken(self, *given):
        return change(getattr(Plain, method)(self, *given), self, *given)

    return type("Broken", (Plain,), {method: broken})


def each(change):
    return changed("evaluate_actions", lambda result, *_: [change(values) for values in result])


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (torch.nn.Linear, "must be a subclass of axiomrl.models.Head"),
        (type("Broken", (Head,), {}), r"needs a method __init__\(features, actions\)"),
        (type("Broken", (Plain,), {"evaluate_actions": Head.evaluate_actions}), "needs a method evaluate_"),
        (type("Broken", (Plain,), {"sample": lambda self, features: 0}), r"sample\(features, mask, greedy\)"),
        (changed("sample", lambda action, *_: action.nope), r"test_own_head.py, line \d+: AttributeError"),
        (
            changed("sample", lambda action, *_: action[:, 0]),
            r"here \[37, 1\], and not a int64 tensor \[37\]",
        ),
        (changed("sample", lambda action, *_: action + 1), "counted from 0"),
        (changed("sample", lambda action, *_: action / 0), "NaN or infinity"),
        (changed("sample", lambda action, *_: 0 * action), "options that the mask forbids"),
        (changed("sample", lambda _, head, *given: head.of(*given[:2]).sample()), "when it is greedy"),
        (changed("evaluate_actions", lambda result, *_: result[0]), "log-probabilities and entropies"),
        (each(lambda values: values[:, None]), r"log-probabilities must be a float32 tensor \[batch\]"),
        (each(lambda values: values - torch.inf), "FORBIDDEN_LOGIT"),
        (each(torch.Tensor.detach), "no gradient"),
        (each(lambda values: values + (0 * values).sqrt()), "gradient of evaluate_actions is not finite"),
        (each(lambda values: values + torch.rand_like(values)), "other results a second time"),
        (each(lambda values: values - values.mean()), "depends on the others"),
        (each(lambda values: values + 1), "legal actions add up to 2.72, not to 1"),
    ],
)
def test_a_head_that_breaks_the_contract_is_refused_with_the_reason(head, message, monkeypatch):
    monkeypatch.setitem(globals(), "Tried", head)
    with pytest.raises(SettingsError, match=message):
        make_policy(info={"action_mask": np.ones(3)}, head=f"{__name__}:Tried")
