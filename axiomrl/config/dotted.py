"""Keys such as env_kwargs.coins, which name one entry of a setting that is a JSON object."""

from typing import Any

from axiomrl.config.settings import Config
from axiomrl.errors import SettingsError, nearest

OBJECTS = [name for name, field in Config.model_fields.items() if field.default == {}]


def undotted(settings: dict[str, Any]) -> dict[str, Any]:
    """The entries that are whole settings."""
    return {name: value for name, value in settings.items() if "." not in name}


def with_dotted(whole: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """A copy of `whole`, with the dotted entries of `settings` put into their objects."""
    for name, value in settings.items():
        setting, *keys = name.split(".")
        if keys and setting not in OBJECTS:
            raise SettingsError(
                f"{name}: only {', '.join(OBJECTS)} take dotted keys{nearest(setting, OBJECTS)}"
            )
        whole = _put(whole, [setting, *keys], value, name) if keys else whole
    return whole


def layered(*layers: dict[str, Any]) -> dict[str, Any]:
    """Merges settings, of which some may be dotted. Where two give the same entry, the later one wins."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged = {name: value for name, value in merged.items() if not gives(layer, name)} | layer
    return merged


def gives(settings: dict[str, Any], name: str) -> bool:
    """Whether those settings hold that entry: under its own name, or inside an object above it."""
    for above, value in settings.items():
        if name == above:
            return True
        if name.startswith(f"{above}.") and isinstance(value, dict) and gives(value, name[len(above) + 1 :]):
            return True
    return False


def value_at(settings: dict[str, Any], name: str) -> Any:
    """The value under a dotted name, or None if it is not there."""
    found: Any = settings
    for key in name.split("."):
        found = found.get(key) if isinstance(found, dict) else None
    return found


def _put(mapping: Any, keys: list[str], value: Any, name: str) -> dict[str, Any]:
    first, *rest = keys
    if not (isinstance(mapping, dict) and first):
        raise SettingsError(f"{name} does not lead to an entry of a mapping")
    return mapping | {first: _put(mapping.get(first, {}), rest, value, name) if rest else value}
