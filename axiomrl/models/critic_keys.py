"""The observation parts that only the critic sees."""

from axiomrl.config.settings import ModelSettings
from axiomrl.envs.layout import Layout
from axiomrl.envs.observations import ObservationPart
from axiomrl.errors import SettingsError, nearest


def critic_only_parts(layout: Layout, settings: ModelSettings) -> list[ObservationPart]:
    found = list(layout.global_parts)
    for key in settings.critic_keys:
        matches = [part for part in layout.observations if f"{part.key}.".startswith(f"{key}.")]
        if not matches:
            known = [part.key for part in layout.observations]
            raise SettingsError(f"critic_keys: {key!r} is not among the keys {known}{nearest(key, known)}")
        found += matches
    if found and settings.critic == "shared":
        raise SettingsError("--critic-keys needs --critic separate, or the actor would see them too")
    if set(found) == set(layout.observations):
        raise SettingsError("--critic-keys must leave the actor something to see")
    return found
