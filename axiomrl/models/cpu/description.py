"""Reads a description off a torch policy's own modules, from which its NumPy form is built."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from axiomrl.envs.spaces.layout import Arrays, Layout
from axiomrl.models.cores import GRU, LSTM
from axiomrl.models.cpu import numpy_layers as twins
from axiomrl.models.cpu.dense import NormedDense
from axiomrl.models.cpu.numpy_policy import Description, NumpyPolicy, NumpyTrunk, Weight, build_for
from axiomrl.models.heads.distributions import Categorical, Gaussian
from axiomrl.models.heads.explorers import DeterministicHead, DuelingHead, SquashedHead
from axiomrl.models.inputs import Input, OneHotInput
from axiomrl.models.policy import Policy


def numpy_policy_maker(policies: list[Policy]) -> Callable[[Layout, Arrays], NumpyPolicy]:
    """Makes the NumPy form of any of those policies, from its layout and its weights. That needs no torch."""
    return partial(build_for, [(policy.layout, describe(policy)) for policy in policies])


def describe(policy: Any) -> Description:
    """Describes the acting half of a policy for which `has_numpy_policy` holds."""
    names = {id(tensor): name for name, tensor in policy.state_dict(keep_vars=True).items()}

    def call(make: Callable[..., Any], *arguments: Any) -> Description:
        return Description(make, [form_of(argument) for argument in arguments])

    def trunk(own: Any, inputs: list[Input]) -> Description:
        layers: list[Any] = []
        for layer in own.encoder.mlp:
            layers += [layer, layer.norm] if isinstance(layer, NormedDense) else [layer]
            layers.append(twins.ACTIVATIONS[layer.activation])
        return call(NumpyTrunk, inputs, layers, own.core, own.span)

    def form_of(part: Any) -> Any:
        match part:
            case list():
                return [form_of(item) for item in part]
            case Tensor():
                return Weight(names[id(part)])
            case nn.Module():
                return call(*_numpy_form(part))
        return part

    critic = getattr(policy, "critic", None)
    return call(
        NumpyPolicy,
        trunk(policy.actor, policy.actor_inputs),
        trunk(critic, policy.all_inputs) if critic and critic.core else None,
        getattr(policy.head, "parts", [policy.head]),
    )


def _numpy_form(module: nn.Module) -> tuple[Any, ...]:
    """What makes a module's NumPy form, and then the arguments for that."""
    match module:
        case nn.Linear():
            return twins.Linear, module.weight, module.bias
        case nn.LayerNorm():
            return partial, twins.layer_norm, module.weight, module.bias
        case OneHotInput():
            return partial, twins.one_hot_input, module.part.field, *module.shape, module.offsets.numpy()
        case Input(normalizer=None):
            return partial, twins.raw_input, module.part.field
        case Input(normalizer=nn.Module() as moments):
            return twins.NormalizedInput, module.fields, moments.mean, moments.std, moments.mean_remainders
        case GRU(cell=cell) | LSTM(cell=cell):
            core = twins.GRU if isinstance(module, GRU) else twins.LSTM
            return core, cell.weight_ih, cell.bias_ih, cell.weight_hh, cell.bias_hh
        case Categorical():
            return twins.Categorical, module.logits, module.sizes
        case Gaussian():
            return twins.Gaussian, module.mean, module.scaled_log_std, module.speed
        case DuelingHead():
            return twins.DuelingHead, module.dueling, module.exploration
        case SquashedHead():
            return twins.BoundedHead, module.moments, module.exploration
        case DeterministicHead():
            return twins.BoundedHead, module.centre, module.exploration, module.std
    raise TypeError(f"{type(module).__name__} has no NumPy form")
