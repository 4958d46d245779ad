"""What the algorithms that learn action values share."""

from axiomrl.config.settings import Config
from axiomrl.envs.spaces.layout import Layout


def epsilon(settings: Config, progress: float) -> float:
    """The chance of a random action at this share of the run: it falls in a line, and then stays."""
    left = max(0, 1 - progress / settings.exploration_share)
    return settings.final_exploration + left * (1 - settings.final_exploration)


def needs_one_choice(layout: Layout) -> str:
    """A `refusal` for any action but one Discrete."""
    is_one = not layout.actions.continuous_size and len(layout.actions.choice_sizes) == 1
    return "" if is_one else "needs one Discrete action; try --algo sac for Box actions, or appo for any"


def has_no_critic(settings: Config) -> str:
    """A `refusal` of a central critic. What --critic-keys names, such an algorithm does not see at all."""
    return "has no critic for --critic central" if settings.critic == "central" else ""
