"""The texts in an env's arguments, which may hold secrets or read them from the environment as ${NAME}."""

import os
import re
from collections.abc import Callable
from operator import methodcaller
from typing import Any

from axiomrl.errors import SettingsError

VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")


def resolved(kwargs: dict[str, Any]) -> dict[str, Any]:
    """A copy with each ${NAME} replaced by that variable's value, and each $${NAME} by ${NAME}."""

    def value_of(match: re.Match[str]) -> str:
        is_escaped, name = match.groups()
        if not is_escaped and name not in os.environ:
            raise SettingsError(f"the env's kwargs read the environment variable {name}, which is not set")
        return match[0][1:] if is_escaped else os.environ[name]

    return map_texts(kwargs, lambda text: VARIABLE.sub(value_of, text))


def hide_values(error: BaseException, kwargs: dict[str, Any]) -> None:
    """Puts ${NAME} back in a message, and in those of its causes. Gymnasium's repeat the env's kwargs."""
    names = [name for text in texts_in(kwargs) for _, name in VARIABLE.findall(text) if os.environ.get(name)]
    for name in names:
        error.args = map_texts(error.args, methodcaller("replace", os.environ[name], f"${{{name}}}"))
    if names and error.__context__:
        hide_values(error.__context__, kwargs)


def map_texts(value: Any, function: Callable[[str], Any]) -> Any:
    """A copy of nested dicts, lists and tuples, with the function applied to each text but the keys."""
    if isinstance(value, dict):
        return {key: map_texts(item, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_texts(item, function) for item in value)
    return function(value) if isinstance(value, str) else value


def texts_in(value: Any) -> list[str]:
    texts: list[str] = []
    map_texts(value, texts.append)
    return texts
