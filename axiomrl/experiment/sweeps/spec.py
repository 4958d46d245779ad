"""What a sweep file may say."""

import math
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Discriminator, Field, Tag, ValidationError, model_validator

from axiomrl.config.dotted import gives, layered, undotted, with_dotted
from axiomrl.config.files import read_mapping, spelled_keys
from axiomrl.config.settings import Config, Settings
from axiomrl.config.types import BUILT_IN_ALGORITHMS, Count, OneOrMany, PathText, Whole
from axiomrl.errors import SettingsError, nearest

MOST_TRIALS = 100_000
VARIANT = "variant"  # among a trial's params
USUAL_METRICS = ["episode_return", "episode_length", "eval_return", "steps_per_second", "frames_per_second"]
OWN_SETTINGS = {"seed": "seeds", "run_dir": "dir"}
Options = Annotated[list[Any], Field(min_length=1)]


class Range(Settings):
    """The values that a search may try for one number."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="before")
    @classmethod
    def _has_our_keys(cls, given: Any) -> Any:
        for key in given.keys() - cls.model_fields.keys() if isinstance(given, dict) else ():
            raise ValueError(f"a range has `low`, `high` and `log`, and no `{key}`")
        return given

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be under high, and above 0 on a log scale")
        return self


Among = Annotated[
    Annotated[Range, Tag("range")] | Annotated[Options, Tag("list")],
    Discriminator(lambda given: "range" if isinstance(given, dict | Range) else "list"),
]


class Spec(BaseModel):
    """What a sweep file says. docs/experiments.md explains each key."""

    model_config = Settings.model_config

    dir: PathText
    settings: dict[str, Any] = {}
    seeds: Annotated[tuple[Whole, ...], OneOrMany, Field(min_length=1)] = (0,)
    variants: dict[str, dict[str, Any]] = {}
    grid: dict[str, Options] = {}
    search: dict[str, Among] = {}
    trials: Annotated[Count, Field(le=MOST_TRIALS)] = 20
    prune: bool = True
    storage: str | None = None
    metric: str = "episode_return"
    minimize: bool = False
    cpus_per_run: Count | None = None
    submitit: dict[str, Any] | None = None
    parallel: Count | None = None

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if self.grid and self.search:
            raise ValueError("give a grid or a search, not both")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is given twice")
        for name, options in self.grid.items():
            if len(set(map(repr, options))) < len(options):
                raise ValueError(f"the grid has a value of {name} twice")
        if math.prod(map(len, self.points.values())) > MOST_TRIALS:
            raise ValueError(f"the grid has more than {MOST_TRIALS:,} points")
        for name in OWN_SETTINGS.keys() & self._named:
            raise ValueError(
                f"a sweep sets each run's {name}; give `{OWN_SETTINGS[name]}` at the top of the file"
            )
        for name, values in {**self.grid, **self.search}.items():
            for value in (values.low, values.high) if isinstance(values, Range) else values:
                if not isinstance(self.checked(name, value), int | float) and isinstance(values, Range):
                    raise ValueError(f"{name} is not one number, so it takes a list of options, and no range")
        for variant, settings in self.variants.items():
            for name, values in {**self.grid, **self.search}.items():
                options = [{name: value} for value in values] if isinstance(values, list) else []
                if gives(settings, name) or any(gives(option, own) for option in options for own in settings):
                    raise ValueError(f"{name} is varied, so the variant {variant} cannot set it")
        self._check_metric()
        self.checked("seed", 0)
        return self

    @property
    def points(self) -> dict[str, list[Any]]:
        return ({VARIANT: list(self.variants)} if self.variants else {}) | self.grid

    @property
    def _named(self) -> set[str]:
        return {*self.settings, *self.grid, *self.search}.union(*self.variants.values())

    def settings_of(self, params: dict[str, Any]) -> dict[str, Any]:
        """A trial's settings, some of which may have dotted keys. A variant's name is its label."""
        own = dict(params)
        variant = own.pop(VARIANT) if self.variants else None
        of_variant = {} if variant is None else {"label": variant, **self.variants[variant]}
        return layered(self.settings, of_variant, own)

    def _check_metric(self) -> None:
        """Catches a slip in one of the usual names. Any other is looked for once a run has reported."""
        algo = self.settings.get("algo", "appo")
        has_usual_metrics = algo in BUILT_IN_ALGORITHMS and not self._named & {"config", "callbacks"}
        is_slip = self.metric not in USUAL_METRICS and get_close_matches(
            self.metric, USUAL_METRICS, cutoff=0.85
        )
        if has_usual_metrics and is_slip:
            raise ValueError(f"no run has the metric {self.metric!r}{nearest(self.metric, USUAL_METRICS)}")
        if self.metric == "eval_return" and not self._named & {"eval_every", "dataset", "config"}:
            raise ValueError("the metric eval_return needs eval_every among the settings")

    def checked(self, name: str, value: Any) -> Any:
        """A value of a setting, as a run would take it. An algorithm's own must suit each that is tried."""
        algos = self.grid.get("algo") or self.search.get("algo")
        choices = [{"algo": algo} for algo in algos] if isinstance(algos, list) else [{}]
        for choice, variant in product(choices, self.variants.values() or [{}]):
            settings = layered(self.settings, variant, choice, {name: value})
            config = Config(**undotted(settings))
            config.replace(**with_dotted(config.given(), settings))
        return value if "." in name else getattr(config, name)


def read_spec(file: Path) -> Spec:
    """Raises SettingsError, with the key at fault, unless that file describes a sweep that can run."""
    if not (written := read_mapping(file)):
        raise SettingsError(
            f"{file}: it is empty; a sweep needs `settings`, and `variants`, a `grid` or a `search`"
        )
    mapping: dict[str, Any] = {"dir": f"runs/{file.stem}"} | written
    try:
        for part in ("settings", "grid", "search"):
            if isinstance(mapping.get(part), dict):
                mapping[part] = spelled_keys(mapping[part])
        if isinstance(variants := mapping.get("variants"), dict):
            mapping["variants"] = {
                str(name): spelled_keys(own or {}) if isinstance(own or {}, dict) else own
                for name, own in variants.items()
            }
        return Spec(**mapping)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"][:2]))
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            is_setting = place in Config.model_fields
            hint = "; it belongs under `settings`" if is_setting else nearest(place, [*Spec.model_fields])
            reason = f"a sweep file has no such key{hint}"
        raise SettingsError(": ".join(filter(None, (str(file), place, reason)))) from None
    except ValueError as error:
        raise SettingsError(f"{file}: {error}") from None
