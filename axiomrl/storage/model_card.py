"""The README.md of a pushed policy. Whatever a user or an env named stays text, in a code block."""

import json
import re
from importlib.metadata import version
from typing import Any

from axiomrl.config.files import lasting_settings
from axiomrl.config.parsing import as_yaml
from axiomrl.config.settings import Config, PlacementSettings, flag
from axiomrl.config.variables import texts_in
from axiomrl.errors import printable
from axiomrl.storage.checkpoints import Checkpoint
from axiomrl.storage.evaluations import Result
from axiomrl.storage.sharing import WITHHELD
from axiomrl.storage.trust import OF_ENVS, code_named_by, settings_of_policies


def model_card(address: str, checkpoints: dict[str, Checkpoint], evaluations: list[Result]) -> str:
    """`checkpoints` are the pushed ones by their paths, and the first is the one that `address` opens."""
    main = next(iter(checkpoints.values()))
    config = main.config
    by_steps = {line["steps"]: line for line in evaluations if "mean_return" in line}
    defaults = lasting_settings(Config())
    settings = {
        name: value
        for name, value in lasting_settings(config).items()
        if name in ("algo", "env", "seed", "lr") or name not in defaults or value != defaults[name]
        if name not in PlacementSettings.model_fields
    }
    needs = what_readers_need(main)
    policies = list(main.policy_map.roles)
    choice = f", policy={policies[0]!r}" if len(policies) > 1 else ""
    parts = [
        f"---\n{as_yaml(_metadata(config, by_steps.get(main.counters.steps)))}---",
        f"# `{address.removeprefix('hf://')}`",
        f"A reinforcement learning policy, published with AxiomRL {version('axiomrl')}.",
        _block(_lines({"algorithm": config.algo, "env": config.env, "policies": policies})),
        "## Use",
        "Install AxiomRL from its repository, with the `hub` extra. "
        "The package `axiomrl` on PyPI is another project.",
        _block([f"axiomrl eval {address}", f"axiomrl play {address}"], "sh"),
        _block(["import axiomrl", "", f"agent = axiomrl.load({address!r}{choice})"], "python"),
        *([_block(needs)] if needs else []),
        "## Scores",
    ]
    for path, checkpoint in checkpoints.items():
        how = "`--best` opens" if checkpoint is not main else "The commands above open"
        parts.append(f"{how} `{path}`, from step {checkpoint.counters.steps:,}.")
        parts += _scores(checkpoint, by_steps.get(checkpoint.counters.steps))
    parts += [
        "## Settings",
        "`config.yaml` has these settings and all others.",
        _block(_lines(settings)),
    ]
    return "\n\n".join(parts) + "\n"


def what_readers_need(pushed: Checkpoint) -> list[str]:
    """What a reader must give before the policy plays, in sentences."""
    config = pushed.config
    used = (*OF_ENVS, *settings_of_policies(pushed))
    needs = []
    for name in used:
        if WITHHELD in texts_in(getattr(config, name)):
            needs.append(f"Text in {flag(name)} is withheld. Give it with --env-kwargs.")
    for name, path in code_named_by(config, used):
        is_included = any(kept["setting"] == name for kept in pushed.code)
        place = "is in code/" if is_included else "is not in the repository"
        needs.append(f"The code of {flag(name)} {path.rpartition('/')[2]} {place}, and needs --trust-code.")
    return list(dict.fromkeys(needs))


def _metadata(config: Config, evaluation: Result | None) -> dict[str, Any]:
    """What the Hub indexes. A name becomes a tag only if it is a plain id."""
    algo, env = (
        name if re.fullmatch(r"\w[\w./-]*", name) else "custom" for name in (config.algo, config.env)
    )
    task = "reinforcement-learning"
    tags = list(dict.fromkeys([task, f"deep-{task}", algo, env]))
    metadata: dict[str, Any] = {"library_name": "axiomrl", "pipeline_tag": task, "tags": tags}
    # The score must be that env's own, or a leaderboard would list it under the wrong task.
    changes = ("env_kwargs", "wrappers", "tasks", "eval_env", "eval_env_kwargs", "self_play")
    if evaluation and not any(getattr(config, name) for name in changes) and env != "custom":
        value = f"{evaluation['mean_return']:.2f} +/- {evaluation.get('std_return', 0):.2f}"
        result = {
            "task": {"type": task, "name": task},
            "dataset": {"type": env, "name": env},
            "metrics": [{"type": "mean_reward", "name": "mean_reward", "value": value, "verified": False}],
        }
        metadata["model-index"] = [{"name": algo, "results": [result]}]
    return metadata


def _scores(checkpoint: Checkpoint, evaluation: Result | None) -> list[str]:
    if evaluation:
        scores = {name: value for name, value in evaluation.items() if name not in ("steps", "seconds")}
        return ["Its evaluation gave:", _block(_lines(scores))]
    if checkpoint.counters.episodes.metrics:
        return [
            "It was not evaluated. The run's latest training episodes, in which it explored, gave:",
            _block(_lines(checkpoint.counters.episodes.metrics)),
        ]
    return ["It has no score."]


def _lines(values: dict[str, Any]) -> list[str]:
    def spelled(value: Any) -> str:
        return f"{value:.6g}" if type(value) is float else json.dumps(value, ensure_ascii=False)

    return [f"{name}: {spelled(value)}" for name, value in values.items()]


def _block(lines: list[str], language: str = "text") -> str:
    """A code block whose fence is longer than any run of backticks inside, so that nothing can close it."""
    text = "\n".join(printable(line).replace("\n", "\\n") for line in lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
