"""The policies acting on one row of a simulator's envs, as one function of tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from axiomrl.device.graphs import Graphed
from axiomrl.device.staging import Tensors
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.models.export.decoder import ActionDecoder
from axiomrl.models.policy import Policy


class Acting:
    """Acts with the policies' weights as they are at each call. An `algorithm` adds its extra fields."""

    def __init__(
        self,
        policy_map: PolicyMap,
        policies: Sequence[Policy],
        columns: int,
        cuda_graphs: bool | None = False,
        algorithm: Any = None,
        greedy: bool = False,
    ) -> None:
        self.policy_map, self.policies, self.columns = policy_map, policies, columns
        self.device = device = next(policies[0].parameters()).device
        self.extra_fields = algorithm.extra_field_shapes(policies[0]) if algorithm else {}
        self._algorithm, self._greedy = algorithm, greedy
        owners = np.resize(policy_map.policy_of_column, columns)
        self._columns = [
            torch.from_numpy(np.flatnonzero(owners == at)).to(device) for at in range(len(policies))
        ]
        self._layouts = [policy_map.layouts[role] for role in policy_map.agents.values() or [0]]
        self._decoders = [
            [ActionDecoder(part, span).to(device) for part, span in layout.actions.spans]
            for layout in self._layouts
        ]
        # No row is final, since the caller clears the state. A central critic's parts may be left blank.
        self._constants = {"final": torch.zeros(columns, dtype=torch.bool, device=device)}
        for policy, layout in zip(policies, policy_map.layouts, strict=True):
            if missing := policy.layout.fields.keys() - layout.fields.keys():
                blanks = policy.blank_rows(columns)
                self._constants |= {name: blanks[name] for name in missing}
        code = [*policies, *([algorithm] if self.extra_fields else [])]
        self._act = Graphed(self._decide, "inference", device, cuda_graphs, code)

    @torch.no_grad()
    def act(self, observed: Tensors, targets: Tensors, convert: Any) -> Any:
        """Writes the decisions on a row to `targets`, and returns the action as the simulator takes it.

        `observed` holds any recurrent state, and `convert` is applied to each part of the action.
        """
        decided, actions = self._act(observed)
        torch._foreach_copy_([targets[name] for name in decided], list(decided.values()))
        nested = [
            # A graph writes to the same tensors each time, but a simulator may keep its last action.
            layout.actions.nested([convert(each.clone() if self._act.is_on else each) for each in parts])
            for layout, parts in zip(self._layouts, actions, strict=True)
        ]
        return dict(zip(self.policy_map.agents, nested, strict=True)) if self.policy_map.agents else nested[0]

    def _decide(self, observed: Tensors) -> tuple[Tensors, list[list[Tensor]]]:
        rows = observed | self._constants
        decided = self._decision(self.policies[0], rows) if len(self.policies) == 1 else self._decisions(rows)
        agents = len(self._decoders)
        return decided, [
            [decode(decided["action"][place::agents]) for decode in decoders]
            for place, decoders in enumerate(self._decoders)
        ]

    def _decisions(self, rows: Tensors) -> Tensors:
        """Of several policies, each in its own columns."""
        whole: Tensors = {}
        for index, (policy, columns) in enumerate(zip(self.policies, self._columns, strict=True)):
            own = {name: each[columns] for name, each in self.policy_map.view(index, rows).items()}
            decided = self._decision(policy, own)
            missing = self.policy_map.action_size - policy.layout.actions.size
            decided["action"] = torch.nn.functional.pad(decided["action"], (0, missing))
            whole = whole or {
                name: each.new_zeros(self.columns, *each.shape[1:]) for name, each in decided.items()
            }
            for name, values in decided.items():
                whole[name].index_copy_(0, columns, values)
        return whole

    def _decision(self, policy: Policy, rows: Tensors) -> Tensors:
        action, log_prob, state = decision = policy.act(rows, None, self._greedy)
        extra = self._algorithm.extra_fields(policy, rows, decision) if self.extra_fields else {}
        return {"action": action, "log_prob": log_prob} | extra | ({} if state is None else {"state": state})
