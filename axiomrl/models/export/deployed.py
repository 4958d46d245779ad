"""A policy as a plain function from raw observations to the env's greedy actions, fit for export."""

import torch
from torch import Tensor, nn

from axiomrl.envs.spaces.nests import KeyPath
from axiomrl.envs.spaces.observations import MASK_KEY, ObservationPart
from axiomrl.models.cpu.dense import use_plain_layers
from axiomrl.models.export.decoder import ActionDecoder, DistributionDecoder
from axiomrl.models.history import History
from axiomrl.models.inputs import prepared, with_remainders
from axiomrl.models.policy import Policy, Tensors


class Deployed(nn.Module):
    """Takes the observation's parts, then the mask and the state if there are any, all with a batch axis.

    Gives the action's parts, the next state, and if asked the value and the distribution's parts. The state
    holds the recurrent one and then the history. Without `value`, the critic is left out.
    """

    def __init__(self, policy: Policy, value: bool = False, distribution: bool = False) -> None:
        super().__init__()
        layout = policy.layout
        self._inputs = policy.all_inputs if value else policy.actor_inputs
        self.inputs, self.actor, self.head = nn.ModuleList(self._inputs), policy.actor, policy.head
        self.with_critic = policy if value else None
        self.decoders = nn.ModuleList(ActionDecoder(part, span) for part, span in layout.actions.spans)
        self.distribution = DistributionDecoder(layout.actions) if distribution else None
        use_plain_layers(self)

        self.parts = [each.part for each in self._inputs]
        # Many runtimes have no float64, so a part comes in its own dtype only if the network needs that.
        self.wide_parts = [source.part for source in self._inputs if source.needs_remainders]
        self.history = History([stored for part in self.parts for stored in self._stored(part)])
        self.recurrent_size = policy.state_size if value and policy.actor.core else policy.actor.span.stop
        self.state_size = self.recurrent_size + self.history.size
        extras = [MASK_KEY] * bool(layout.mask_source) + ["state"] * bool(self.state_size)
        self.fields = [part.field for part in self.parts] + extras  # of a slot, one for each input
        self.input_names = [_named(part.root, part.path) for part in self.parts] + extras
        self.output_names = [_named("action", part.path) for part in layout.actions.parts]
        self.output_names += ["next_state"] * bool(self.state_size) + ["value"] * value
        for part in layout.actions.parts if distribution else ():
            kinds = ["probabilities"] if part.sizes else ["mean", "std"]
            self.output_names += [_named(kind, part.path) for kind in kinds]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        rows, past = self.remembering(dict(zip(self.fields, inputs, strict=True)))
        parts = prepared(self._inputs, rows)
        features, state = self.actor.step(parts, rows)
        action, _ = self.head.act(features, rows.get(MASK_KEY), None, greedy=True)
        states, further = [] if state is None else [state], []
        if self.with_critic:
            states += self.with_critic.further_states(parts, rows) if states else []
            further.append(self.with_critic.value(rows))
        if self.distribution:
            for part in self.distribution(self.head.distribution(features, rows.get(MASK_KEY))):
                further += part
        next_state = [torch.cat(states + past, 1)] if self.state_size else []
        return *(decode(action) for decode in self.decoders), *next_state, *further

    def remembering(self, given: Tensors) -> tuple[Tensors, list[Tensor]]:
        """The rows as the policy takes them, and the history's next state if there is one."""
        given = self.as_stored(given)
        if not self.history.size:
            return given, []
        rows, past = self.history.push(given, given["state"][:, self.recurrent_size :])
        return rows | {"state": given["state"][:, : self.recurrent_size]}, [past]

    def as_stored(self, given: Tensors) -> Tensors:
        """With each wide part as its float32 and its remainders."""
        for part in self.wide_parts:
            given = given | with_remainders(part, given[part.field])
        return given

    def _stored(self, part: ObservationPart) -> tuple[ObservationPart, ...]:
        return part.with_remainders if part in self.wide_parts else (part,)


def _named(whole: str, path: KeyPath) -> str:
    return ".".join([whole, *map(str, path)])
