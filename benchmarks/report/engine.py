"""The tables of AxiomRL by itself: what its flags cost, how it scales, and whether it survives faults.

A workload's steps a second stand only in the table of throughput, so these tables give ratios.
"""

from statistics import median

from benchmarks.common import read_result
from benchmarks.report.peers import Rounds
from benchmarks.report.tables import Ratio, table, two_digits

FLAG_HEADER = ["workload", "flag", "speed, as a multiple of that without the flag"]


def variants_table() -> str:
    ratios = {
        ("`pong`", "--precision bf16"): Rounds.read("pong").ratio("bf16", "axiomrl"),
        ("`recurrent`", "--rnn mingru"): Rounds.read("recurrent").ratio("mingru", "axiomrl"),
        ("`axiomrl-run --algo appo`", "--num-workers 32"): Rounds.read("headline").ratio("32 workers"),
    }
    return table(
        FLAG_HEADER, [[work, f"`{flag}`", ratio.with_range()] for (work, flag), ratio in ratios.items()]
    )


def determinism_table() -> str:
    rows = []
    for count, rates in read_result("determinism")["workers"].items():
        ratio = Ratio(rates["--deterministic"], rates["--no-deterministic"])
        rows.append([f"`cartpole` on {count} workers", "`--deterministic`", ratio.with_range()])
    return table(FLAG_HEADER, rows)


def start_table() -> str:
    result, rows = read_result("speed/start"), []
    for name, launch in {"axiomrl-run": "`axiomrl-run`", "train": "a script that calls `train()`"}.items():
        seconds = result[name]
        rows.append([launch, f"{median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f})"])
    return table(["launch", "seconds until the first update"], rows)


def scale_table() -> str:
    rows = []
    for small, large in (read_result("scale")[name] for name in ("envs", "workers")):
        sizes = [f"{small[key]:,} to {large[key]:,}" for key in ("envs", "workers")]
        time = f"{two_digits(large['cpu_us_per_step'] / small['cpu_us_per_step'])} times as much"
        memory = f"{small['memory_mb']:,.0f} to {large['memory_mb']:,.0f}"
        buffers = f"{small['buffers_mb']} to {large['buffers_mb']}"
        rows.append([*sizes, time, memory, buffers])
    return table(["envs", "workers", "CPU time per step", "memory, MB", "shared buffers, MB"], rows)


def ceiling_table() -> str:
    result, rows = read_result("ceiling"), []
    floats, pixels = result["floats"], result["pixels"]
    for role, count in result["processes"].items():
        small, large = floats["us_per_step"][role], pixels["us_per_step"][role]
        per_request = small * floats["steps_per_request"]
        per_byte = 1e3 * (large - small) / (pixels["bytes"] - floats["bytes"])
        caps = [f"{two_digits(1 / timed['busiest_thread'][role])}M" for timed in (floats, pixels)]
        rows.append([f"{role} ({count})", two_digits(per_request), two_digits(per_byte), *caps])
    return table(["processes", "µs per request", "ns per byte", "cap with 4 floats", "cap with images"], rows)


def ray_table() -> str:
    speeds, costs, rows = read_result("cluster/speed"), read_result("cluster/costs"), []
    roles = {"node": "node", "learner": "learner", "gateway": "gateway", "store": "Ray's head"}
    for name in ("cheetah", "pong"):
        ratio = Ratio(speeds[name]["ray"], speeds[name]["plain"])
        total = sum(costs[name][role] for role in roles)
        shares = [f"{costs[name][role] / total:.0%}" for role in roles]
        rows.append([f"`{name}`", ratio.with_range(), f"{costs[name]['bytes']:,.0f}", *shares])
    return table(["workload", "speed with `--ray local`", "bytes per step", *roles.values()], rows)


def survival_table() -> str:
    checks = {
        "kills": (
            "sends SIGKILL to 100 random processes of a run with 16 workers",
            "the run finishes its 3M steps, solves CartPole and leaves no process behind",
        ),
        "soak": (
            "trains on 4 workers for 20 minutes, with a checkpoint every 10 s",
            "memory grows by at most 2% from its second tenth to its last, and open files do not grow",
        ),
        "deadlines": (
            "on 32 workers, kills the learner, blocks a queue, sends SIGTERM, and kills the main process",
            "the run recovers from the first two within 30 s, exits within 10 s, and is gone within 5 s",
        ),
    }
    rows = [
        [f"`{name}`", *texts, "passed" if read_result(name)["passed"] else "**failed**"]
        for name, texts in checks.items()
    ]
    return table(["check", "what it does", "it passes if", "result"], rows)


def all_tables() -> dict[str, str]:
    return {
        "variants": variants_table(),
        "determinism": determinism_table(),
        "start": start_table(),
        "scale": scale_table(),
        "ceiling": ceiling_table(),
        "ray": ray_table(),
        "survival": survival_table(),
    }
