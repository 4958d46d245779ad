"""A policy as a plain function from raw observations to the env's greedy actions, fit for export."""

from torch import Tensor, nn

from axiomrl.envs.observations import MASK_KEY
from axiomrl.envs.spaces import KeyPath
from axiomrl.models.decoder import ActionDecoder
from axiomrl.models.dense import use_plain_layers
from axiomrl.models.policy import Policy


class Deployed(nn.Module):
    """Takes the observation's parts, then the mask and the state if there are any, all with a batch axis.

    Gives the action's parts, then the next state. The critic is left out.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        layout = policy.layout
        self._inputs = policy.actor_inputs
        self.inputs, self.actor, self.head = nn.ModuleList(self._inputs), policy.actor, policy.head
        self.decoders = nn.ModuleList(ActionDecoder(part, span) for part, span in layout.actions.spans)
        use_plain_layers(self)

        self.state_size = policy.actor.span.stop
        extras = [MASK_KEY] * bool(layout.mask_source) + ["state"] * bool(self.state_size)
        self.fields = [each.part.field for each in self._inputs] + extras  # of a slot, one for each input
        self.input_names = [_named("observation", each.part.path) for each in self._inputs] + extras
        self.output_names = [_named("action", part.path) for part in layout.actions.parts]
        self.output_names += ["next_state"] * bool(self.state_size)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        rows = dict(zip(self.fields, inputs, strict=True))
        parts = {each.part.key: each(rows[each.part.field]) for each in self._inputs}
        features, state = self.actor.step(parts, rows)
        action, _ = self.head.act(features, rows.get(MASK_KEY), None, greedy=True)
        return *(decode(action) for decode in self.decoders), *([] if state is None else [state])


def _named(whole: str, path: KeyPath) -> str:
    return ".".join([whole, *map(str, path)])
