"""Says which updates are compiled for a CPU, and what tells one from another in the cache."""

from collections.abc import Callable

from axiomrl.algorithms.parts.base import Algorithm
from axiomrl.config.own_settings import used_settings
from axiomrl.config.settings import Config, ModelSettings
from axiomrl.device.compiled import Compiled, Function
from axiomrl.device.graphs import OUR_CODE
from axiomrl.device.staging import Tensors


def obstacles(algorithm: type[Algorithm], settings: Config) -> list[str]:
    """The flags that rule compiling out. A user's code may hold state that no compiler sees."""
    is_ours = algorithm.__module__.startswith(OUR_CODE) and "compile" in used_settings(algorithm)
    flags = {
        f"--algo {settings.algo}": not is_ours,
        f"--encoder {settings.encoder}": ":" in settings.encoder,
        f"--critic-encoder {settings.critic_encoder}": ":" in (settings.critic_encoder or ""),
        "--extra-loss": bool(settings.extra_loss),
        "--deterministic": settings.deterministic,
        "--learners": settings.learners > 1,
        "--population": settings.population > 1,
        "--precision bf16": settings.precision == "bf16",
    }
    return [flag for flag, is_obstacle in flags.items() if is_obstacle]


def fastest(
    algorithm: Algorithm,
    gradients: Function,
    twin: Callable[[], Function],
    minibatch: Tensors,
    steered: Tensors,
) -> Function:
    """Returns `gradients`, compiled for minibatches like this one where that is allowed and pays.

    A serial run repeats exactly, so it compiles only if asked. So does a recurrent network, whose steps take
    minutes to compile and then lose to our own pass.
    """
    settings = algorithm.settings
    policy = algorithm.policy
    is_wanted = not (settings.serial or policy.carried) if settings.compile is None else settings.compile
    if not is_wanted or algorithm.device.type != "cpu" or obstacles(type(algorithm), settings):
        return gradients
    in_the_loss = {*ModelSettings.model_fields, *used_settings(type(algorithm))} - {"compile", *steered}
    fields = {name: (values.shape, values.dtype) for name, values in minibatch.items()}
    fixed = settings.model_dump(include=in_the_loss)
    identity = repr((type(algorithm), fixed, [*steered], policy.layout, fields))
    state = [*policy.parameters(), *policy.buffers(), *steered.values()]
    return Compiled(gradients, twin, state, identity, bool(settings.compile))
