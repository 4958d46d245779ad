"""The user's own policies and losses are used and trained, or refused."""

from pathlib import Path

import pytest
import torch
from torch import nn

import axiomrl
from axiomrl.algorithms import DAGGER, PPO, SAC
from axiomrl.experiment.playing.export import export
from axiomrl.models.action_values import SquashedPolicy
from axiomrl.models.heads.distributions import ActionHead
from axiomrl.models.policy import ActorCriticPolicy, Decision
from axiomrl.storage.checkpoints import open_checkpoint
from tests.running import latest_checkpoint, train_serially

SHORT = {"total_steps": 64, "hidden": 8, "minibatches": 2}


def using(policy, base=PPO):
    return type("Own", (base,), {"network": policy})


class Marked(ActorCriticPolicy):
    kind = "marked"

    def forward(self, batch):
        output = super().forward(batch)
        return output._replace(entropy=output.entropy * 0 + 7)


def test_an_own_forward_is_used_beside_a_loss_that_takes_features():
    def loss(policy, minibatch, output, features):
        return 0 * features.sum(-1)

    assert train_serially(algo=using(Marked), extra_loss=loss, **SHORT).metrics[-1]["entropy"] == 7


class RewardHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.guess = nn.Parameter(torch.zeros(()))

    def forward(self, policy, minibatch, output):
        return (self.guess - 1).square()


@pytest.mark.parametrize("loss", [RewardHead, RewardHead()], ids=["class", "instance"])
@pytest.mark.thorough_after(1)
def test_a_losss_own_weights_are_trained_and_resumed(loss):
    def guess():
        return latest_checkpoint("run")["algorithms"][0]["extra_loss"]["weights"]["guess"]

    run = train_serially(extra_loss=loss, lr=0.001, lr_schedule="constant", **SHORT)
    assert guess() == pytest.approx(0.001 * run.gradient_steps, rel=0.05)  # Adam moves it by the rate
    run = train_serially(total_steps=128)
    assert guess() == pytest.approx(0.001 * run.gradient_steps, rel=0.05)


def test_a_loss_with_weights_that_nothing_trains_is_refused_until_they_are_frozen():
    head = nn.Linear(8, 1)

    def loss(policy, minibatch, output, features):
        return head(features)[..., 0].square()

    with pytest.raises((axiomrl.SettingsError, axiomrl.RunError), match=r"nothing would train.*nn\.Module"):
        train_serially(extra_loss=loss, **SHORT)
    head.requires_grad_(False)
    assert train_serially(extra_loss=loss, run_dir="frozen", **SHORT).status == "finished"


class Nameless(ActorCriticPolicy):
    pass


class OldHead(ActionHead):
    def judge(self, outputs, mask, action):
        raise NotImplementedError


class WithOldHead(ActorCriticPolicy):
    kind = "with-old-head"

    def __init__(self, layout, settings):
        super().__init__(layout, settings)
        self.head = OldHead(self.actor.size, layout.actions, settings)


class LastAction(ActorCriticPolicy):
    kind = "last-action"
    carried = {"action": ((1,), "float32")}


class WithGate(SquashedPolicy):
    kind = "with-gate"

    def __init__(self, layout, settings):
        super().__init__(layout, settings)
        self.gate = nn.Linear(1, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": using(Nameless)}, "Nameless needs a `kind` of its own"),
        ({"algo": using(LastAction)}, "carries 'action', but that name is taken"),
        ({"algo": using(WithOldHead)}, "OldHead.judge would never be called"),
        ({"algo": using(Marked, DAGGER), "teacher": lambda seen: 0}, "would never call Marked.forward"),
        ({"algo": using(WithGate, SAC), "env": "Pendulum-v1"}, "no optimizer would train WithGate.gate"),
    ],
)
def test_code_that_would_be_bypassed_is_refused(settings, message):
    with pytest.raises(axiomrl.SettingsError, match=message):
        train_serially(**settings)
    assert not Path("run").exists()


class Alternates(Marked):
    kind = "alternates"
    carried = {"last": ((1,), "float32")}

    def act(self, rows, noise=None, greedy=False):
        action = 1 - rows["last"]
        return Decision(action, action[:, 0] * 0, {"last": action})


@pytest.mark.thorough
def test_an_export_runs_an_own_act_with_what_it_carries():
    agent = axiomrl.load(train_serially(algo=using(Alternates), **SHORT))
    with pytest.raises(axiomrl.SettingsError, match="give it a method `distribution`"):
        agent.probabilities([0, 0, 0, 0])
    export(open_checkpoint("run"), Path("own.pt2"))
    served, state = torch.export.load("own.pt2").module(), torch.zeros(1, 1)
    for expected in (1, 0, 1):
        action, state = served(torch.zeros(1, 4), state)
        assert action.item() == agent.act([0, 0, 0, 0]) == expected


class Noisy(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.norm = nn.BatchNorm1d(shape[0])
        self.attention = nn.MultiheadAttention(1, 1, dropout=0.5, batch_first=True)

    def forward(self, values):
        tokens = 100 * self.norm(values)[..., None]
        return self.attention(tokens, tokens, tokens)[0].flatten(1)


def test_batch_norm_and_attention_learn_as_they_act():
    run = train_serially(algo="ppo", encoder=Noisy, lr=1e-12, normalize_obs=False, **SHORT)
    assert max(line["kl"] for line in run.metrics) < 1e-10
    assert axiomrl.load(run).policy.actor.encoder.network.norm.running_mean.any()
