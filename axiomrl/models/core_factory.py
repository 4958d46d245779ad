"""Builds the core that `--rnn` names, and holds a core of the user's to the contract of `Core`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from axiomrl.config.settings import ModelSettings
from axiomrl.errors import SettingsError
from axiomrl.models.contracts import agree, described, failure_in, misfit
from axiomrl.models.cores import GRU, LSTM, Core, MinGRU, step_by_step
from axiomrl.models.encoders import built_with_kwargs, in_eval_mode
from axiomrl.models.transformer import Transformer
from axiomrl.usercode.importing import import_object

CORES: dict[str, Callable[..., Core]] = {
    "gru": GRU,
    "lstm": LSTM,
    "mingru": MinGRU,
    "transformer": Transformer,
}
TRIAL_STEPS, TRIAL_BATCH = 5, 3


def make_core(features: int, settings: ModelSettings) -> Core | None:
    """The core for an encoder of so many features, or None if the network has no core."""
    name, size = settings.rnn, settings.rnn_size
    if name == "none":
        return None
    make = CORES.get(name) or import_object(name)
    if not (isinstance(make, type) and issubclass(make, Core)):
        raise SettingsError(f"the core {name} must be a subclass of axiomrl.models.Core")
    core = built_with_kwargs(f"the core {name}", make, [features, size], settings.rnn_kwargs)
    if name not in CORES:
        with torch.no_grad(), in_eval_mode(core):
            for problem in _problems(core, features, size):
                raise SettingsError(f"the core {type(core).__name__}: {problem}")
    return core


def _problems(core: Core, features: int, size: int) -> Iterator[str]:
    """Tries the core on made-up features. Each check relies on those before it, so take only the first."""
    state_size = getattr(core, "state_size", None)
    if not hasattr(state_size, "__index__") or core.state_size < 1:
        yield f"set self.state_size to the number of floats that it keeps, 1 or more; it is {state_size!r}"
    core.state_size = int(core.state_size)
    if type(core).forward is Core.forward:
        yield "it needs a method forward(features, state) that returns the output and the next state"
    rows = torch.randn(TRIAL_STEPS, TRIAL_BATCH, features, generator=torch.Generator().manual_seed(0))
    blank = torch.zeros(TRIAL_BATCH, core.state_size)

    result = _tried(core, "forward", rows[0].clone(), blank.clone())
    if not (isinstance(result, tuple | list) and len(result) == 2):
        yield f"forward must return a pair, the output and the next state, and not {described(result)}"
    yield from misfit("the output", result[0], "batch, size", (TRIAL_BATCH, size))
    yield from misfit("the next state", result[1], "batch, state_size", blank.shape)
    if not all(values.isfinite().all() for values in result):
        yield "its output or next state is not finite in an episode's first step, whose state is all zeros"
    before, state = result[1].clone(), result[1].clone()
    _tried(core, "forward", rows[1].clone(), state)
    if not state.equal(before):
        yield "forward changes its state in place, which would spoil the stored one; return a new tensor"

    final = torch.zeros(TRIAL_STEPS, TRIAL_BATCH, dtype=torch.bool)
    final[1, 0] = True

    def stepped(rows: Tensor) -> Tensor:
        return step_by_step(partial(_tried, core, "forward"), rows.clone(), blank, final)

    outputs = stepped(rows)
    if not agree(outputs, stepped(rows)):
        yield "the same steps gave other outputs a second time; keep all memory in the state, not in self"
    if not agree(outputs[:, 0], stepped(torch.cat([rows[:, :1], 1 - rows[:, 1:]], 1))[:, 0]):
        yield "one env's output depends on the others in the batch; the first axis is the batch, and not time"
    if type(core).unroll is Core.unroll:
        return
    unrolled = _tried(core, "unroll", rows.clone(), blank, final)
    yield from misfit("the result of unroll", unrolled, "time, batch, size", outputs.shape)
    if not agree(outputs, unrolled):
        yield "unroll must give the outputs of forward's steps, with a state of zeros after each final row"


def _tried(core: Core, name: str, *given: Tensor) -> Any:
    """Calls the core's method of that name, with the same random numbers every time."""
    try:
        with torch.random.fork_rng([]):
            return getattr(core, name)(*given)
    except Exception as error:
        raise SettingsError(
            f"the core {type(core).__name__}: {name} fails on features {list(given[0].shape)} and a state "
            f"{list(given[1].shape)}, whose last axis is its state_size. "
            + failure_in(getattr(type(core), name), error)
        ) from error
