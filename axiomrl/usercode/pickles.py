"""The pickles of state that a run stores. Unpickling can run any code, so it goes by who made the pickle."""

import hashlib
import io
import pickle
import sys
import sysconfig
from contextlib import suppress
from typing import Any

import cloudpickle

from axiomrl.usercode.moved import PACKAGES, unpickle
from axiomrl.usercode.signatures import Consent, is_signed, refuse, signature

WITH_OBJECTS = "axiomrl: signed objects"
OF_ARRAYS = "dtype ndarray scalar _frombuffer _reconstruct"
# What pickles of plain data call, by module.
PLAIN = {
    "builtins": "bool complex dict float frozenset int list range set slice str tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "numpy": OF_ARRAYS,
    **{f"numpy.{core}.{part}": OF_ARRAYS for core in ("core", "_core") for part in ("multiarray", "numeric")},
    "numpy.random._pcg64": "PCG64",
    "numpy.random._pickle": "__bit_generator_ctor __generator_ctor",
    "numpy.random.bit_generator": "SeedSequence __pyx_unpickle_SeedSequence",
    "pathlib": "PosixPath",
    "random": "Random",
    "torch._utils": "_rebuild_parameter _rebuild_tensor_v2",
    "types": "SimpleNamespace",
}


def signed_pickle(value: Any) -> bytes:
    """A pickle for `trusted_value`. Plain data needs no signature."""
    whole = cloudpickle.dumps(value)
    with suppress(_NotPlainError):
        PlainData(whole).load()
        return whole
    by_name = whole
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        by_name = pickle.dumps(value)  # which names a script's classes, where cloudpickle holds their code
    return pickle.dumps((WITH_OBJECTS, whole, by_name, signature(whole)))


def trusted_value(content: bytes, whose: object, consent: Consent) -> Any:
    """Raises UntrustedCodeError for objects, unless this user stored them or has loaded their classes."""
    whole = by_name = content
    is_own = False
    with suppress(_NotPlainError):
        value = PlainData(content).load()
        if not (
            isinstance(value, tuple) and value and isinstance(value[0], str) and value[0] == WITH_OBJECTS
        ):
            return value
        _, whole, by_name, signed = value
        is_own = is_signed(whole, [signed])
    if (is_own or consent.trust_code) and not consent.no_code:
        return unpickle(whole)
    try:
        return PlainData(by_name, with_own_classes=not consent.no_code).load()
    except _NotPlainError as error:
        refuse(whose, [f"the object {error}"], consent)


def digest_of(value: Any) -> str:
    """Tells a value from others, also in another process."""
    pickler = _WithSortedSets(content := io.BytesIO())
    pickler.fast = True  # so that it does not matter which equal parts are the same object
    try:
        pickler.dump(value)
    except (ValueError, RecursionError, pickle.PicklingError):  # it refers to itself
        content = io.BytesIO(cloudpickle.dumps(value))
    return hashlib.sha256(content.getvalue()).hexdigest()[:16]


class _WithSortedSets(cloudpickle.Pickler):
    """The order of a set of texts differs from one process to the next."""

    def persistent_id(self, value: Any) -> list[str] | None:
        return sorted(map(digest_of, value)) if isinstance(value, set | frozenset) else None


class _NotPlainError(pickle.UnpicklingError):
    """A pickle calls something other than plain data's constructors. The argument is its name."""


class PlainData(pickle.Unpickler):
    """Refuses a pickle that calls anything but the constructors of plain data."""

    def __init__(self, content: bytes, with_own_classes: bool = False) -> None:
        super().__init__(io.BytesIO(content))
        self._with_own_classes = with_own_classes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch.storage", "_load_from_bytes"):  # which would load any pickle
            return _tensor_storage
        if name in PLAIN.get(module, "").split():
            return super().find_class(module, name)
        if self._with_own_classes and (found := _own_class(module, name)):
            return found
        raise _NotPlainError(f"{module}.{name}")


def _tensor_storage(content: bytes) -> Any:
    import torch

    return torch.load(io.BytesIO(content), weights_only=True)


def _own_class(module: str, name: str) -> type | None:
    """A class that the user's script defines, or one of the user's files that is loaded already."""
    scope = getattr(sys.modules.get(module), "__dict__", {})
    file = scope.get("__file__") or ""
    is_installed = "-packages/" in file or file.startswith(sysconfig.get_path("stdlib"))
    is_users = module == "__main__" or (file and not is_installed and module.split(".")[0] not in PACKAGES)
    found = scope.get(name)
    return found if is_users and isinstance(found, type) and found.__module__ == module else None
