"""Rewrites the tables in docs/, and their pictures, from benchmarks/results.

python -m benchmarks.report
"""

import re

from benchmarks.common import ROOT
from benchmarks.report import algorithms, cluster, learning, many, replay, simulators, speed
from benchmarks.scores import memory
from benchmarks.scores.demonstrations import demonstrations_table
from benchmarks.scores.inputs import inputs_table
from benchmarks.scores.learning import DEFAULTS, PUBLISHED, REPLAYED
from benchmarks.scores.tasks import tasks_table

PAGES = [ROOT / "docs" / name for name in ("benchmarks.md", "scores.md", "cluster.md")]


def all_tables() -> dict[str, str]:
    """By the name that marks its place in the docs."""
    return {
        "throughput": speed.throughput_table(),
        "variants": speed.variants_table(),
        "many-workers": speed.many_workers_table(),
        "start": speed.start_table(),
        "compiled-envs": speed.compiled_envs_table(),
        "to-score": speed.to_score_table(),
        "placement": speed.placement_table(),
        "scale": speed.scale_table(),
        "ceiling": speed.ceiling_table(),
        "determinism": speed.determinism_table(),
        "algorithms": algorithms.algorithms_table(),
        "demonstrations": demonstrations_table(),
        "memory": memory.memory_table(),
        "simulators": simulators.scores_table(),
        "mjlab": simulators.mjlab_table(),
        "rsl-rl": simulators.rsl_rl_table(),
        "many": many.many_table(),
        "inputs": inputs_table(),
        "tasks": tasks_table(),
        "published": learning.learning_table(list(PUBLISHED)),
        "defaults": learning.learning_table(list(DEFAULTS)),
        "replayed": learning.learning_table(list(REPLAYED)),
        "replay-peers": replay.peers_table(),
        "replay-speed": replay.speed_table(),
        "ray-learning": cluster.learning_table(),
        "ray-speed": cluster.speed_table(),
        "ray-costs": cluster.costs_table(),
    }


def main() -> None:
    tables = all_tables()
    for page in PAGES:
        text = page.read_text()
        for name, content in tables.items():
            text = re.sub(
                rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{content}\g<2>", text, count=1
            )
        page.write_text(text)
    speed.draw_chart()
    learning.draw_curves()


if __name__ == "__main__":
    main()
