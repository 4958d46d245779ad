"""A head as a user would write it, with torch.distributions, for one Discrete or for Box actions."""

from torch import distributions, nn

from axiomrl.models import FORBIDDEN_LOGIT, Head


class Plain(Head):
    capturable = True

    def __init__(self, features, actions):
        super().__init__()
        self.is_box = bool(actions.continuous_size)
        self.outputs = nn.Linear(features, actions.continuous_size or actions.choice_sizes[0])

    def of(self, features, mask):
        outputs = self.outputs(features)
        if self.is_box:
            return distributions.Normal(outputs, 0.5 + 0 * outputs, validate_args=False)
        logits = outputs if mask is None else outputs.masked_fill(~mask, FORBIDDEN_LOGIT)
        return distributions.Categorical(logits=logits[:, None], validate_args=False)

    def sample(self, features, mask, greedy):
        found = self.of(features, mask)
        return found.mode if greedy else found.rsample() if self.is_box else found.sample()

    def evaluate_actions(self, features, mask, action):
        found = self.of(features, mask)
        return found.log_prob(action).sum(1), found.entropy().sum(1)
