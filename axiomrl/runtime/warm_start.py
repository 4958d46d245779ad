"""`--init-from`: gives a new run's policies the weights of another run."""

from collections.abc import Callable

from axiomrl.config.settings import Config
from axiomrl.envs.spaces.policy_map import PolicyMap
from axiomrl.errors import SettingsError
from axiomrl.models.conversion import converted
from axiomrl.models.heads.explorers import BoundedHead
from axiomrl.models.policy import Policy
from axiomrl.models.transfer import lend_parts, lending_role, reopen_exploration
from axiomrl.models.value_scales import ReturnNormalizer, RewardUnit
from axiomrl.models.weights import load_weights
from axiomrl.storage.checkpoints import Checkpoint


def warm_policy(
    make_policy: Callable[[int], Policy],
    index: int,
    policy_map: PolicyMap,
    config: Config,
    origin: Checkpoint,
) -> Policy:
    """Makes the policy of that index, with the weights of the policy in `origin` that has the same role."""
    policy = make_policy(index)
    if (role := lending_role(origin.policy_map, policy_map, index % len(policy_map.roles))) is None:
        raise SettingsError(
            f"--init-from has the policies {', '.join(origin.policy_map.roles)}, and none is plainly "
            f"that of {policy_map.names[index]}; give agents those names with --policies and "
            "--init-parts all"
        )
    _load(policy, origin, role, config)
    if config.actor_warmup and isinstance(policy.head, BoundedHead):
        policy.head.exploration.zero_()
    # The new rewards set the scale. The values are kept, unless only one of the runs scales its tasks.
    keeps_values = bool(config.tasks) == bool(origin.config.tasks)
    for scale in policy.modules():
        if isinstance(scale, ReturnNormalizer | RewardUnit):
            scale.count.clamp_(max=int(keeps_values))
    if config.reopen_exploration:
        reopen_exploration(policy, make_policy(index))
    return policy


def _load(policy: Policy, origin: Checkpoint, role: int, config: Config) -> None:
    """Loads the parts that `--init-parts` names, or the actor of another kind of network, or everything."""
    state = origin.algorithms[role]
    weights = {
        name: values for name, values in state["policy"].items() if not name.startswith("task_scales.")
    }
    if config.init_parts:
        lend_parts(policy, weights, origin.policy_map.layouts[role], origin.config, config.init_parts)
    elif state["kind"] != policy.kind:
        load_weights(policy, converted(policy, state, origin.config.std_speed))
    else:
        load_weights(policy, weights)
