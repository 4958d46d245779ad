"""Rewrites the tables in docs/, and their pictures, from benchmarks/results.

python -m benchmarks.report
"""

import re

from benchmarks import (
    memory,
    report_algorithms,
    report_cluster,
    report_learning,
    report_many,
    report_replay,
    report_simulators,
    report_speed,
)
from benchmarks.common import ROOT
from benchmarks.demonstrations import demonstrations_table
from benchmarks.inputs import inputs_table
from benchmarks.learning import DEFAULTS, PUBLISHED, REPLAYED
from benchmarks.tasks import tasks_table

PAGES = [ROOT / "docs" / name for name in ("benchmarks.md", "scores.md", "cluster.md")]


def all_tables() -> dict[str, str]:
    """By the name that marks its place in the docs."""
    return {
        "throughput": report_speed.throughput_table(),
        "variants": report_speed.variants_table(),
        "many-workers": report_speed.many_workers_table(),
        "start": report_speed.start_table(),
        "compiled-envs": report_speed.compiled_envs_table(),
        "to-score": report_speed.to_score_table(),
        "placement": report_speed.placement_table(),
        "scale": report_speed.scale_table(),
        "ceiling": report_speed.ceiling_table(),
        "determinism": report_speed.determinism_table(),
        "algorithms": report_algorithms.algorithms_table(),
        "demonstrations": demonstrations_table(),
        "memory": memory.memory_table(),
        "simulators": report_simulators.scores_table(),
        "mjlab": report_simulators.mjlab_table(),
        "rsl-rl": report_simulators.rsl_rl_table(),
        "many": report_many.many_table(),
        "inputs": inputs_table(),
        "tasks": tasks_table(),
        "published": report_learning.learning_table(list(PUBLISHED)),
        "defaults": report_learning.learning_table(list(DEFAULTS)),
        "replayed": report_learning.learning_table(list(REPLAYED)),
        "replay-peers": report_replay.peers_table(),
        "replay-speed": report_replay.speed_table(),
        "ray-learning": report_cluster.learning_table(),
        "ray-speed": report_cluster.speed_table(),
        "ray-costs": report_cluster.costs_table(),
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
    report_speed.draw_chart()
    report_learning.draw_curves()


if __name__ == "__main__":
    main()
