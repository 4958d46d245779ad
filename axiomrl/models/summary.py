"""Describes a policy's network in a few lines."""

from collections.abc import Iterator

from torch import nn

from axiomrl.config.settings import ModelSettings
from axiomrl.envs.spaces.observations import LAST_ACTION
from axiomrl.envs.spaces.selection import GLOBAL_STATE, WHOLE
from axiomrl.models.encoders import PartEncoder, SetEncoder, UserEncoder
from axiomrl.models.inputs import IdInput, Input, OneHotInput, RawInput
from axiomrl.models.policy import ActorCriticPolicy, Policy, Trunk

MOST_KEYS = 8  # that one line names
CNN_NAMES = {"nature": "Nature CNN", "resnet": "IMPALA ResNet", "minatar": "MinAtar CNN"}


def summary(policy: Policy, name: str = "") -> str:
    """Says which key goes to which encoder, and counts the weights. `name` tells several policies apart."""
    frozen = sum(weight.numel() for weight in policy.parameters() if not weight.requires_grad)
    total = sum(weight.numel() for weight in policy.parameters())
    count = f"{total:,} weights" + f", of which {frozen:,} are frozen" * bool(frozen)
    lines = [f"Network{f' of {name}' * bool(name)}: {count}."]
    inputs = {source.part.key: source for source in policy.all_inputs}
    owners: dict[tuple[str, ...], list[str]] = {}  # Trunks that are alike share their lines.
    for place, trunk in policy.named_modules():
        if isinstance(trunk, Trunk):
            settings = policy.settings if trunk is policy.actor else policy.settings.of_critic()
            # Twin critics have their MLPs after their trunk, and so after its core.
            after_core = settings.hidden if trunk.core is not None and place == "critics.trunk" else ()
            settings = settings.model_copy(update={"hidden": ()}) if after_core else settings
            routes = list(dict.fromkeys(_routes(trunk.encoder, inputs, settings, policy.hidden_layers)))
            if trunk.core is not None:
                routes.append(f"then {_short(settings.rnn)} {trunk.size}")
            if after_core:
                routes.append(f"then MLP {'-'.join(map(str, after_core))}")
            owners.setdefault(tuple(routes), []).append(place.removesuffix(".trunk"))
    if isinstance(policy, ActorCriticPolicy) and policy.critic is None:
        next(iter(owners.values())).append("critic")
    for shared, places in owners.items():
        lines += [f"  {' and '.join(places)}: {route}" for route in shared]
    if policy.settings.head:
        lines.append(f"  head: {_short(policy.settings.head)}")
    return "\n".join(lines)


def _routes(
    encoder: nn.Module, inputs: dict[str, Input], settings: ModelSettings, layers: str
) -> Iterator[str]:
    def listed(keys: list[str]) -> str:
        sources = [inputs[key] for key in keys if key in inputs]
        named = [_described(source) for source in sources if not _is_global(source)]
        if len(named) > MOST_KEYS:
            named[MOST_KEYS - 1 :] = [f"{len(named) - MOST_KEYS + 1} more"]
        return ", ".join(named + [GLOBAL_STATE] * any(map(_is_global, sources)))

    if isinstance(encoder, UserEncoder):
        yield f"{listed(encoder.input_keys)} -> {_short(settings.encoder)}"
        if encoder.passed_keys:
            yield f"{listed(encoder.passed_keys)} -> joined to its output"
    elif isinstance(encoder, SetEncoder):
        yield f"{listed([source.part.key for source in encoder.sets])} -> set encoder"
        yield from _routes(encoder.rest, inputs, settings, layers)
    elif isinstance(encoder, PartEncoder):
        for key in encoder.image_keys:
            usual = "grid CNN" if inputs[key].part.is_grid else CNN_NAMES["nature"]
            yield f"{listed([key])} -> {CNN_NAMES.get(settings.encoder, usual)}"
        if encoder.mlp is not None and encoder.flat_keys:
            widths = "-".join(map(str, settings.hidden))
            yield f"{listed(encoder.flat_keys)} -> {f'{layers} {widths}' if widths else 'no hidden layer'}"
    else:
        yield type(encoder).__name__


def _described(source: Input) -> str:
    if source.part.root == LAST_ACTION:
        return "last action and reward"
    text = f"{source.part.key or WHOLE} {list(source.part.shape) or ''}".rstrip()
    if isinstance(source, IdInput):
        return f"{text} ({source.count:,} ids, embedded in {source.size})"
    return text + {OneHotInput: " (one-hot)", RawInput: " (raw)"}.get(type(source), "")


def _is_global(source: Input) -> bool:
    return source.part.root == GLOBAL_STATE


def _short(path: str) -> str:
    """A class's name without its file."""
    return path.rpartition(":")[2]
