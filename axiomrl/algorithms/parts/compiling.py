"""Says which updates are compiled for a CPU, and what tells one from another in the cache."""

from collections.abc import Callable

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.config.settings import Config, LearningSettings, ModelSettings
from axiomrl.device.compiled import Compiled, Function
from axiomrl.device.graphs import OUR_CODE
from axiomrl.device.staging import Tensors

OF_THE_OPTIMIZER = {
    "optimizer",
    "lr",
    "lr_schedule",
    "kl_target",
    "kl_stop",
    "max_grad_norm",
    "max_policy_lag",
}
IN_THE_LOSS = {*ModelSettings.model_fields, *LearningSettings.model_fields} - OF_THE_OPTIMIZER


def obstacles(algorithm: type[Algorithm], settings: Config) -> dict[str, bool]:
    """Flags, and whether each rules compiling out. A user's code may hold state that no compiler sees."""
    is_ours = algorithm.__module__.startswith(OUR_CODE) and algorithm.compiles
    return {
        f"--algo {settings.algo}": not is_ours,
        f"--encoder {settings.encoder}": ":" in settings.encoder,
        f"--critic-encoder {settings.critic_encoder}": ":" in (settings.critic_encoder or ""),
        "--extra-loss": bool(settings.extra_loss),
        "--deterministic": settings.deterministic,
        "--learners": settings.learners > 1,
        "--population": settings.population > 1,
        "--precision bf16": settings.precision == "bf16",
    }


def fastest(
    algorithm: Algorithm,
    gradients: Function,
    twin: Callable[[], Function],
    fields: dict[str, object],
    steered: Tensors,
) -> Function:
    """For minibatches with such `fields`, and settings of which some are `steered`.

    A serial run repeats exactly, so it compiles only if asked. So does a recurrent network, whose steps take
    minutes to compile and then lose to our own pass.
    """
    settings, policy = algorithm.settings, algorithm.policy
    is_wanted = not (settings.serial or policy.state_size) if settings.compile is None else settings.compile
    if not is_wanted or algorithm.device.type != "cpu" or any(obstacles(type(algorithm), settings).values()):
        return gradients
    fixed = settings.model_dump(include=IN_THE_LOSS - steered.keys())
    identity = repr((type(algorithm), fixed, [*steered], policy.layout, fields))
    return Compiled(
        gradients,
        twin,
        [*policy.parameters(), *policy.buffers(), *steered.values()],
        identity,
        bool(settings.compile),
    )
