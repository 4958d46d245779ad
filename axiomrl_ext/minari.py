"""Datasets in Minari's format and folder."""

import json
import logging
import os
import pickle
import secrets
import shutil
import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import h5py  # noqa: F401, which Minari would miss only in the middle of a write
import minari
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import parse_dataset_id
from minari.namespace import create_namespace, list_local_namespaces
from minari.storage.datasets_root_dir import get_dataset_path

from axiomrl.config.code_paths import anchored
from axiomrl.config.settings import Config
from axiomrl.config.variables import resolved, texts_in
from axiomrl.envs.spaces.layout import Layout
from axiomrl.envs.spaces.observations import MASK_KEY, is_text
from axiomrl.errors import RunError, SettingsError, nearest
from axiomrl.storage.sharing import public_arguments, public_settings, refuse_withheld
from axiomrl.storage.trust import settings_with_code, vet
from axiomrl.usercode.signatures import data_folder, is_trusting, keep_private, refuse
from axiomrl_ext.minari_code import code_in

log = logging.getLogger("axiomrl")

OWN_METADATA = "axiomrl"  # how to make the env, which a Gymnasium spec cannot always say
RECORD = "record"  # in that metadata: the name of the recording user's own file of the settings
PATH_VARIABLE = "MINARI_DATASETS_PATH"
SPARE_BYTES = 1_000_000
ENV_SETTINGS = {"env", "env_kwargs", "wrappers", "preprocess", "frame_skip", "frame_stack"}


class Dataset:
    """Opening one may run the code that `code_in` finds, so that comes first."""

    code_in = staticmethod(code_in)

    def __init__(self, name: str) -> None:
        self._name = name
        try:
            self.stored = minari.load_dataset(name)
        except FileNotFoundError:
            hint = nearest(name, list(minari.list_local_datasets()))
            raise SettingsError(
                f"there is no dataset {name} in {get_dataset_path()}{hint or '.'} "
                "`axiomrl record` makes one, and `minari download` fetches one."
            ) from None
        except Exception as error:
            raise SettingsError(f"cannot open the dataset {name}, which may be damaged: {error!r}") from None
        self.spaces = self.stored.observation_space, self.stored.action_space
        self.rows = int(self.stored.total_steps + self.stored.total_episodes)

    def mark(self) -> str:
        """A checksum of its episodes' files."""
        checksum = 0
        for file in sorted((get_dataset_path(self._name) / "data").rglob("*")):
            if file.is_file() and file.name != "metadata.json":
                with file.open("rb") as stream:
                    while block := stream.read(SPARE_BYTES):
                        checksum = zlib.crc32(block, checksum)
        return f"{checksum:08x}"

    def env_settings(self, asked: Config) -> dict[str, Any]:
        """The settings that make its env. Raises UntrustedCodeError unless their code may run."""
        whose = f"the dataset {self._name}"
        if public := self.stored.storage.metadata.get(OWN_METADATA):
            own = _own_settings(public)
            settings = {name: value for name, value in (own or public).items() if name in ENV_SETTINGS}
            if asked.no_code or not own:
                vet(Config(**settings), asked, whose)
            kwargs = Config(**settings).env_kwargs if "env_kwargs" not in asked.model_fields_set else {}
            refuse_withheld(kwargs, whose)
            return settings | {name: anchored(settings[name]) for name in {"env", "wrappers"} & {*settings}}
        if not is_trusting(asked) and (found := code_in(self._name, makes_env=True)):
            refuse(whose, found, asked)
        try:
            with closing(env_of(self._name)) as env:
                if _layout_of(env.observation_space, env.action_space) != _layout_of(*self.spaces):
                    raise ValueError("its spaces are not the dataset's")
            maker = "env_of"
        except Exception as error:
            log.warning(
                "There will be no evaluation unless --env is given: the dataset's env gave %r.", error
            )
            maker = "SpacesOnly"
        return {"env": f"{__name__}:{maker}", "env_kwargs": {"dataset": self._name}, "preprocess": False}

    def episodes(self, layout: Layout, config: Config) -> Iterator[Any]:
        """The episodes that have at least one step."""
        try:
            yield from (episode for episode in self.stored.iterate_episodes() if len(episode.rewards))
        except Exception as error:
            raise SettingsError(f"the dataset {self._name} is damaged: {error!r}") from None

    @staticmethod
    def write(name: str, env: gym.Env, config: Config, episodes: Iterator[Any]) -> None:
        """Writes the episodes as a new dataset, which appears whole or not at all."""
        try:
            namespace, *_ = parse_dataset_id(name)
        except (ValueError, TypeError):
            raise SettingsError(f"a dataset's id is like hopper/expert-v0, which {name!r} is not") from None
        if (folder := get_dataset_path(name)).exists():
            raise SettingsError(f"the dataset {name} exists already, in {folder}; choose another id")
        seen = _without_text(env.observation_space)
        root = get_dataset_path()
        with TemporaryDirectory(prefix=".partial-", dir=root) as drafts:
            with warnings.catch_warnings(action="ignore"), _datasets_in(drafts):  # it warns of no author
                dataset = minari.create_dataset_from_buffers(
                    name,
                    [],
                    env if _has_public_spec(env, config) else None,
                    observation_space=seen,
                    action_space=env.action_space,
                    algorithm_name=public_settings(config)["algo"],
                    jpeg_encoding=False,
                )
            dataset.storage.update_metadata({OWN_METADATA: _published(config)})
            for episode in episodes:
                buffer = _buffer(episode, seen, env.action_space)
                # HDF5 crashes where a write finds the disk full.
                if shutil.disk_usage(drafts).free < 2 * len(pickle.dumps(buffer)) + SPARE_BYTES:
                    raise RunError(f"the disk of {root} is too full for the dataset, so none was written")
                dataset.update_dataset_from_buffer([buffer])
            if namespace and namespace not in list_local_namespaces():
                create_namespace(namespace)
            Path(drafts, name).rename(folder)


def _published(config: Config) -> dict[str, Any]:
    """The env's public settings. The whole ones stay with this user, under a name that the dataset gets."""
    public = {name: value for name, value in public_settings(config).items() if name in ENV_SETTINGS}
    whole = config.model_dump(mode="json", include=ENV_SETTINGS)
    if settings_with_code(Config(**whole)):
        public[RECORD] = secrets.token_hex(16)
        with suppress(OSError):  # it then opens as somebody else's
            keep_private(f"datasets/{public[RECORD]}.json", json.dumps(whole).encode())
    return public


def _own_settings(public: dict[str, Any]) -> dict[str, Any] | None:
    """The env's whole settings, if this user recorded the dataset here."""
    with suppress(OSError):
        if (record := str(public.get(RECORD))).isalnum():
            return json.loads((data_folder() / "datasets" / f"{record}.json").read_bytes())
    return None


def _has_public_spec(env: gym.Env, config: Config) -> bool:
    """Whether its Gymnasium spec, from which Minari can make it again, holds nothing that may be a secret."""
    if env.spec is None or resolved(config.env_kwargs) != config.env_kwargs:
        return False
    usual = gym.registry[env.spec.id].kwargs if env.spec.id in gym.registry else {}
    given = [value for key, value in env.spec.kwargs.items() if texts_in(value) != texts_in(usual.get(key))]
    texts = texts_in([given, [wrapper.kwargs for wrapper in env.spec.additional_wrappers]])
    return public_arguments(texts, [env.spec.id]) == texts


@contextmanager
def _datasets_in(folder: str) -> Iterator[None]:
    """Minari takes its folder from a variable alone."""
    before = os.environ.get(PATH_VARIABLE, str(get_dataset_path()))
    os.environ[PATH_VARIABLE] = folder
    try:
        yield
    finally:
        os.environ[PATH_VARIABLE] = before


def _layout_of(observations: gym.Space, actions: gym.Space) -> set[object]:
    """The parts of those spaces, in no order. Text is left out, since a dataset cannot always hold it."""
    layout = Layout.of(observations, actions, {})
    return {*layout.observations, *layout.actions.parts}


def env_of(dataset: str, render_mode: str | None = None) -> gym.Env:
    """The env that a dataset names for its evaluation."""
    drawing = {"render_mode": render_mode} if render_mode else {}
    return Dataset(dataset).stored.recover_environment(eval_env=True, **drawing)


class SpacesOnly(gym.Env):
    """Stands in for an env that cannot be made."""

    def __init__(self, dataset: str) -> None:
        self.observation_space, self.action_space = Dataset(dataset).spaces

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> Any:
        raise SettingsError("this run's dataset has no env that can be made here; name one with --env")


def _without_text(space: Any) -> gym.Space:
    """Minari cannot store the space of MiniGrid's mission."""
    if not isinstance(space, spaces.Dict):
        return space
    return spaces.Dict([(key, part) for key, part in space.items() if not is_text(part)])


def _buffer(episode: Any, observations: gym.Space, actions: gym.Space) -> EpisodeBuffer:
    last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
    layout = Layout.of(observations, actions, {} if episode.masks[0] is None else {MASK_KEY: None})
    infos = {}
    if layout.mask_source == "info":
        infos = {MASK_KEY: np.ones((len(episode.masks), *layout.fields[MASK_KEY][0]), np.int8)}
        for row, mask in enumerate(episode.masks):
            layout.write_mask(infos, row, mask)
    return EpisodeBuffer(
        observations=_stacked(episode.observations, observations),
        actions=_stacked(episode.actions, actions),
        rewards=episode.rewards,
        terminations=(last & episode.terminated).tolist(),
        truncations=(last & (not episode.terminated)).tolist(),
        infos=infos,
    )


def _stacked(values: list[Any], space: gym.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _stacked([value[key] for value in values], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_stacked([value[at] for value in values], part) for at, part in enumerate(space))
    return values if is_text(space) else np.array(values, space.dtype)
