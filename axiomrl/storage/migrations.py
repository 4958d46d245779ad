"""Turns what earlier versions stored into today's form. No other module knows of formats."""

import math
import re
from pathlib import Path
from statistics import fmean
from typing import Any

from axiomrl.config.code_paths import named_code
from axiomrl.config.files import read_mapping
from axiomrl.config.settings import Config
from axiomrl.envs.making.families import find_family
from axiomrl.errors import SettingsError
from axiomrl.usercode.fingerprints import mark_of_source
from axiomrl.usercode.loading import Source

FORMAT_VERSION = 5
OLDEST_FORMAT = 3
RENAMED_KEYS = {"roster": "agents", "tally": "counters", "coach": "population"}
ATARI_IDS_OF_FORMAT_3 = r"(ale_py:)?(ALE/\w+-v5|\w+NoFrameskip-v[04])"
# The buffers by which format 4 capped rewards.
CAPS = ("returns.peak", "reward_unit.periods", "reward_unit.counts", "reward_unit.largest")
WITH_REWARD_UNIT = ("action-values", "squashed", "noisy", "rainbow", "cross", "mixed-noise")
# A run stores every setting. With no --cost-key, this earlier default would be refused as a choice.
FIRST_COST_GAINS = [0.1, 0.01, 0.1]


def current_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """The settings of a checkpoint or a file, without those that are gone."""
    gone = {"legacy"}
    if stored.get("cost_key", "") is None and stored.get("cost_gains") == FIRST_COST_GAINS:
        gone.add("cost_gains")
    return {name: value for name, value in stored.items() if name not in gone}


def read_stored_settings(path: Path) -> dict[str, Any]:
    """The settings in a run's config.yaml. Its algorithm need not be there to be imported."""
    mapping = current_settings(read_mapping(path))
    try:
        return Config.stored(mapping).given()
    except ValueError as error:
        raise SettingsError(f"{path}: {error}") from None


def current_sweep(record: dict[str, Any]) -> dict[str, Any]:
    """The content of a sweep.json. Format 3 had no `files` or `variants`."""
    return {"files": {}, "variants": {}} | record | {"settings": current_settings(record.get("settings", {}))}


def current_provenance(line: dict[str, Any], copies: Path) -> dict[str, Any]:
    """A line of provenance.jsonl. Format 4 had no marks, and did not say which setting a file was for."""
    if "fingerprints" in line:
        return line
    for kept in line["code"]:
        sources = {name: Source.read(copies / kept["copy"] / name) for name in kept["sha256"]}
        marks = {name: mark_of_source(source.content) for name, source in sources.items() if source}
        kept |= {"setting": "env", "folder": _folder_of(kept), "marks": marks}
    return line | {"fingerprints": {}}


def check_format(version: int, path: Path) -> None:
    """Raises SettingsError unless a checkpoint of that format can be opened."""
    if version > FORMAT_VERSION:
        raise SettingsError(f"{path} has format {version}, which needs a newer AxiomRL")
    if version < OLDEST_FORMAT:
        raise SettingsError(f"{path} has format {version}, from before the first release")


def migrated(data: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's content. A new buffer needs no step if its first value will do: see `load_weights`."""
    if data["format_version"] == FORMAT_VERSION:
        return data | {"config": current_settings(data["config"])}
    data = {RENAMED_KEYS.get(key, key): value for key, value in data.items()}
    data = {"preset": None, "objects": {}, "changes": [], "fingerprints": {}, "code": []} | data
    # The release of format 4 set `legacy` in a run of format 3 that it resumed or started from.
    if data["format_version"] == 3 or data["config"].get("legacy"):
        _from_format_3(data)
    data["config"] = current_settings(data["config"])
    _keep_inputs(data)
    _name_opponents_weights(data)
    _drop_caps(data)
    _average_episodes(data)
    _list_code_by_setting(data)
    return data


def _average_episodes(data: dict[str, Any]) -> None:
    """The counters and a population's members stored their last episodes, and today store the means."""
    episodes = data["counters"]["episodes"]
    recent = {"episode_return": episodes["returns"], "episode_length": episodes["lengths"]}
    recent |= {f"policy/{name}/episode_return": own["returns"] for name, own in episodes["policies"].items()}
    metrics = {name: fmean(values) for name, values in recent.items() if values}
    data["counters"]["episodes"] = {"count": episodes["count"], "metrics": metrics}
    for member in data["population"].get("members", ()):
        member["score"] = fmean(values) if (values := member.pop("recent")) else None


def _from_format_3(data: dict[str, Any]) -> None:
    """Format 3 normalised flags, ignored `action_masks()`, and gave some Atari ids raw frames."""
    settings = data["config"]
    for layout, state in zip(data["agents"]["roles"].values(), data["algorithms"], strict=False):
        for index, part in enumerate(layout["observations"]):
            if f"inputs.{index}.normalizer.mean" in state["policy"]:
                part["is_flags"] = False
        if not layout["mask_source"] and any(part["sizes"] for part in layout["actions"]["parts"]):
            settings["mask_method"] = False
    env = settings["env"]
    if find_family(env, {}).extra == "atari" and not re.fullmatch(ATARI_IDS_OF_FORMAT_3, env):
        settings["preprocess"] = False
    data["preset"] = "*"  # the presets have changed since, and it did not store which one it began with
    for state in data["algorithms"]:
        state.setdefault("furthest", data["counters"]["steps"] / settings["total_steps"])  # of exploration
        state.setdefault("optimizers", [])


def _list_code_by_setting(data: dict[str, Any]) -> None:
    """Format 4 listed the files of each folder together, and marked a setting's file with its objects."""
    named = named_code(Config.stored(data["config"])) if data["code"] else {}
    data["code"] = [
        kept | {"setting": setting, "folder": _folder_of(kept), "named": own, "marks": {}}
        for kept in data["code"]
        for setting, wheres in named.items()
        if (
            own := [
                top for top in kept["named"] if any(f"{where}.".startswith(f"{top}.") for where in wheres)
            ]
        )
    ]
    for setting, wheres in named.items():
        if any(where.endswith(".py") for where in wheres):
            data["fingerprints"].pop(setting, None)


def _folder_of(kept: dict[str, Any]) -> str:
    """Empty for packages, whose place was not stored."""
    return next((str(Path(where).parent) for where in kept["named"] if where.endswith(".py")), "")


def _keep_inputs(data: dict[str, Any]) -> None:
    """What looked like a mask was passed over, and MiniGrid's codes were mostly numbers under a wrapper."""
    settings, layouts = data["config"], data["agents"]["roles"].values()
    has_choices = any(part["sizes"] for layout in layouts for part in layout["actions"]["parts"])
    if has_choices and not any(layout["mask_source"] for layout in layouts):
        settings["mask_key"] = "none"
    for part in (part for layout in layouts for part in layout["observations"]):
        shape = part["shape"]
        is_like_a_grid = len(shape) >= 3 and shape[-1] == 3 and max(shape) < 36 and part["dtype"] == "uint8"
        if is_like_a_grid and find_family(settings["env"], {}).extra in ("", "minigrid"):
            settings["preprocess"] = False


def _name_opponents_weights(data: dict[str, Any]) -> None:
    """Self-play stored each opponent as one vector: the tensors of all policies, end to end."""
    policies = [state["policy"] for state in data["algorithms"]]
    sizes = [tensor.numel() for policy in policies for tensor in policy.values()]
    for opponent in data["population"].get("pool", ()):
        pieces = iter(opponent["weights"].split(sizes))
        opponent["weights"] = [
            _uncapped({name: next(pieces).view(tensor.shape) for name, tensor in policy.items()})
            for policy in policies
        ]


def _drop_caps(data: dict[str, Any]) -> None:
    import torch  # only now, since sweeps and plots read settings without it

    for state in data["algorithms"]:
        state["policy"] = _uncapped(state["policy"])
        state["private"] = _uncapped(state.get("private", {}))
        has_unit = state["kind"] in WITH_REWARD_UNIT or "reward_unit.size" in state["policy"]
        if has_unit and data["counters"]["gradient_steps"]:
            # The unit stays for good, since SAC's temperature and the replay's priorities are in it too.
            state["policy"]["reward_unit.count"] = torch.tensor(math.inf)


def _uncapped(weights: dict[str, Any]) -> dict[str, Any]:
    return {name: tensor for name, tensor in weights.items() if not name.endswith(CAPS)}
