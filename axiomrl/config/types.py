"""Field types that take values as people type them."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from os import PathLike, fspath
from pathlib import Path
from pkgutil import iter_modules
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, WrapValidator

from axiomrl.config.kwargs import encoded
from axiomrl.config.parsing import as_switch, from_json
from axiomrl.errors import SettingsError
from axiomrl.usercode.objects import PickledObject, path_of

# By their files' names, since importing them would load torch.
BUILT_IN_ALGORITHMS = [
    module.name for module in iter_modules([Path(__file__).parents[1] / "algorithms"]) if not module.ispkg
]
BUILT_IN_CORES = ["none", "gru", "lstm", "mingru", "transformer"]


def _no_switch(value: Any) -> Any:
    if isinstance(as_switch(value), bool):
        raise ValueError("it is no switch, and takes no yes or no; to leave it unset, write none")
    return value


def _json_object(value: Any) -> Any:
    """A copy with plain numbers, which shares nothing with the caller's object."""
    try:
        return _plain(from_json(value) if isinstance(value, str) else value or {})
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _kwargs(value: Any) -> Any:
    return encoded(value) if isinstance(value := _json_object(value), dict) else value


def _named_envs(value: Any) -> Any:
    """Replaces the class or function under an entry's "env" by its import path."""
    entries = _json_object(value)
    for name, kwargs in entries.items() if isinstance(entries, dict) else ():
        if isinstance(kwargs, dict) and callable(kwargs.get("env")):
            kwargs["env"] = path_of(kwargs["env"])
            if isinstance(kwargs["env"], PickledObject):
                raise ValueError(f"the env of {name} has no import path; define it in a file of its own")
    return _kwargs(entries)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return float(value) if isinstance(value, float) else value


def _whole(value: Any) -> Any:
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", str(getattr(_no_switch(value), "text", value))):
        raise ValueError("a point starts a fraction; write thousands as 500000, 500_000 or 5e5")
    if isinstance(value, str):
        with suppress(InvalidOperation):
            number = Decimal(value)  # reads 1e6 and 1_000_000 exactly
            return number if number.adjusted() < 19 else value
    return value


def _listed(value: Any) -> Any:
    if value is None:
        return ()
    return (value,) if isinstance(value, str | int) or callable(value) else value


def _choice(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _cleared(value: Any) -> Any:
    """Refuses a word such as off, which would be taken for the name of a project or a dataset."""
    if _choice(value) in ("none", "auto"):
        return None
    return _no_switch(value) if isinstance(value, str) else value


def _importable(value: Any, as_text: Callable[[Any], str]) -> str:
    if hasattr(value, "step") and not isinstance(value, type):
        raise ValueError("each worker makes its own envs, so give the class, or a function that makes one")
    value = path_of(value) if callable(value) else value
    return value if isinstance(value, PickledObject) else as_text(value)


def _built_in_or_own(built_in: list[str]) -> AfterValidator:
    def checked(name: str) -> str:
        if ":" not in name and (name := _choice(name)) not in built_in:
            raise ValueError(f"it should be {', '.join(built_in)}, or your own as file.py:Class")
        return name

    return AfterValidator(checked)


AnyCase = BeforeValidator(_choice)
Hyphenated = BeforeValidator(lambda value: re.sub(r"[ _-]?step$", "-step", _choice(str(value))))
NullIsNone = BeforeValidator(lambda value: "none" if value is None else value)
Clearable = BeforeValidator(_cleared)
OffIfNone = BeforeValidator(lambda value: None if _choice(value) == "none" else _no_switch(value))
OneOrMany = BeforeValidator(_listed)
ManyOrNone = BeforeValidator(
    lambda value: None if value in (None, "none", "auto", ["none"], ["auto"]) else _listed(value)
)
AsTyped = BeforeValidator(_whole)
NotBool = BeforeValidator(_no_switch)

LARGEST = 2**63 - 1
MOST_EPISODES = 100_000_000
Whole = Annotated[int, Field(ge=0, le=LARGEST), AsTyped]
Count = Annotated[int, Field(ge=1, le=LARGEST), AsTyped]
Number = Annotated[float, NotBool]
Positive = Annotated[float, Field(gt=0), NotBool]
Weight = Annotated[float, Field(ge=0), NotBool]
Fraction = Annotated[float, Field(ge=0, le=1), NotBool]
# Limits far beyond any use, which refuse a slip of the finger before anything is allocated.
Few = Annotated[int, Field(ge=1, le=10_000), AsTyped]
Width = Annotated[int, Field(ge=1, le=100_000), AsTyped]
Many = Annotated[int, Field(ge=1, le=100_000_000), AsTyped]
AsPath = BeforeValidator(lambda value: fspath(value) if isinstance(value, PathLike) else value)
PathText = Annotated[str, AsPath]
Importable = Annotated[str, WrapValidator(_importable)]
AlgorithmName = Annotated[Importable, _built_in_or_own(BUILT_IN_ALGORITHMS)]
CoreName = Annotated[Importable, _built_in_or_own(BUILT_IN_CORES), NullIsNone]
JsonObject = Annotated[dict[str, JsonValue], BeforeValidator(_json_object)]
Kwargs = Annotated[dict[str, JsonValue], BeforeValidator(_kwargs)]
NamedEnvs = Annotated[dict[str, JsonValue], BeforeValidator(_named_envs)]


def is_on_hub(path: str | PathLike[str]) -> bool:
    """Whether it is hf://NAME. One slash is enough, since a Path keeps only one."""
    return fspath(path).startswith("hf:/")


def is_run_teacher(teacher: str | None) -> bool:
    """Whether that value of --teacher is a run, and not a function's import path."""
    return bool(teacher and (is_on_hub(teacher) or expanded(teacher).exists()))


def expanded(path: str | PathLike[str]) -> Path:
    """A path on this machine. Whatever also reads runs from the Hub uses `storage.hub.local_path`."""
    if is_on_hub(path):
        raise SettingsError(
            f"hf://{fspath(path)[3:].lstrip('/')} is on the Hub, but this needs a path on this machine. "
            "--init-from trains on from a pushed policy, and `axiomrl push` publishes one."
        )
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise SettingsError(f"{path}: there is no home folder for {Path(path).parts[0]}") from None


def check_episodes(episodes: int, seed: int) -> None:
    """Raises SettingsError unless so many episodes can be played from that seed."""
    if not (1 <= episodes <= MOST_EPISODES and 0 <= seed < 2**32):
        raise SettingsError(
            f"--episodes must be from 1 to {MOST_EPISODES:,}, and --seed from 0 to 4294967295"
        )
