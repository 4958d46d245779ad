"""POPGym's tasks of memory."""

from axiomrl.envs.making.families import EnvFamily


class POPGym(EnvFamily):
    """Ids that begin with popgym-, such as popgym-RepeatPreviousMedium-v0."""

    preset, extra, modules = "popgym", "popgym", ("popgym",)

    def matches(self) -> bool:
        return self.module in ("", "popgym") and self.name.startswith("popgym-")
