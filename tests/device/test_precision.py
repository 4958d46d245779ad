import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close

import axiomrl
from axiomrl.device import precision
from axiomrl.experiment.preparing import placement
from tests.batches import acted_batch, make_policy
from tests.running import latest_checkpoint, train_serially

PICTURE = spaces.Box(0, 255, (40, 40, 2), "uint8")
OLD_SWITCHES = (
    "torch.get_float32_matmul_precision()",
    "torch.backends.cuda.matmul.allow_tf32",
    "torch.backends.cudnn.allow_tf32",
)
NEW_SWITCHES = (
    "torch.backends.cuda.matmul",
    "torch.backends.cudnn.conv",
    "torch.backends.cudnn.rnn",
    "torch.backends.mkldnn.matmul",
)
USERS_CHOICES = (
    "",
    "torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.fp32_precision = 'tf32'",  # mjlab's
    "torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.fp32_precision = 'ieee'",
    "torch.backends.fp32_precision = 'tf32'",
    "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
    "torch.backends.cuda.matmul.allow_tf32 = True; torch.backends.cudnn.allow_tf32 = False",
    "torch.set_float32_matmul_precision('medium')",
    "torch.set_float32_matmul_precision('high'); torch.backends.cuda.matmul.fp32_precision = 'ieee'",
)


def judged_with_gradient(policy, batch):
    judged = policy(batch)
    return judged, torch.autograd.grad(judged.value.sum(), next(policy.parameters()))[0]


def test_imitated_bf16_computes_what_torchs_own_does_and_results_stay_float32(monkeypatch):
    policy = make_policy(PICTURE, critic="shared", rnn="gru")
    batch = acted_batch(policy, rollout=1, columns=2)
    exact, exact_gradient = judged_with_gradient(policy, batch)
    policy.use_bf16()
    results = []
    for in_hardware in (False, True):
        monkeypatch.setattr(precision, "has_bf16", lambda _, answer=in_hardware: answer)
        results.append(judged_with_gradient(policy, batch))
        state = policy.act({name: each[0] for name, each in batch.items()}).state
        assert {each.dtype for each in (*results[-1][0], results[-1][1], state)} == {torch.float32}
    (_, imitated), (real, real_gradient) = results
    assert (imitated - real_gradient).norm() < 0.5 * (exact_gradient - real_gradient).norm()
    assert_close(real.value, exact.value, atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("env", "hardware", "expected"),
    [("toy_envs:Pixels", True, "bf16"), ("toy_envs:Pixels", False, "fp32"), ("probes:Quiz", True, "fp32")],
)
def test_auto_takes_bf16_only_for_convolutions_on_hardware_that_has_it(monkeypatch, env, hardware, expected):
    monkeypatch.setattr(placement, "has_bf16", lambda _: hardware)
    run = train_serially(env=f"tests.{env}", total_steps=1)
    assert latest_checkpoint(run.dir)["config"]["precision"] == expected


def switches():
    """Every way to ask torch about TF32. An old one raises where a new one disagrees with it."""
    found = {}
    for name in (*OLD_SWITCHES, *(f"{owner}.fp32_precision" for owner in NEW_SWITCHES)):
        try:
            found[name] = eval(name)
        except RuntimeError:
            found[name] = "raises"
    return found


@pytest.fixture
def torchs_defaults():
    def reset():
        torch.set_float32_matmul_precision("highest")
        for owner in ("torch.backends", "torch.backends.cudnn", *NEW_SWITCHES):
            eval(owner).fp32_precision = "none"
        torch.backends.cudnn.allow_tf32 = True

    reset()
    yield
    reset()


@pytest.mark.parametrize("asked", ["tf32", "bf16", "fp32"])
@pytest.mark.parametrize("users_choice", USERS_CHOICES)
def test_a_gpu_multiplies_in_tf32_unless_asked_for_fp32_and_the_users_choice_comes_back(
    asked, users_choice, torchs_defaults
):
    exec(users_choice)
    before = switches()
    is_tf32 = asked != "fp32"
    old = ["high" if is_tf32 else "highest", is_tf32, is_tf32]
    new = ["tf32" if is_tf32 else "ieee"] * 3 + ["ieee"]
    with precision.using_precision(axiomrl.Config(device="cuda", precision=asked)):
        assert list(switches().values()) == old + new
    assert switches() == before
