"""A whole project: a curriculum, an own network, ablations, a hand-over and a deployment.

Run `python project.py` in this folder. It needs the plot and onnx extras, and takes about two minutes.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime

import axiomrl

CROWDED = {"coins": 12, "slots": 16}  # more of both than training ever has


def command(*words: str) -> None:
    """As `axiomrl ...` in a shell."""
    subprocess.run([Path(sys.executable).with_name("axiomrl"), *words], check=True)


run = axiomrl.train(
    run_dir="runs/attention",
    env="coins.py:Coins",
    env_kwargs={"coins": 1},
    encoder="attention.py:Attention",
    encoder_kwargs={"heads": 4},
    raw_keys=["coins"],  # statistics for each slot would tie the network to their number
    critic_encoder="set",
    critic_keys=["time_left"],
    callbacks=["curriculum.py:Curriculum"],
    entropy_weight="0.02..0",
    kl_stop=0.05,
    sum_info=["reward"],
    total_steps=200_000,
    eval_every=50_000,
    eval_episodes=50,
    eval_envs={"crowded": CROWDED},
    eval_metric="crowded/info/success",
    serial=True,
)
print("Level reached:", max(line.get("coins", 0) for line in run.metrics))

command("sweep", "ablations.yaml")
axiomrl.plot("runs/ablations", "ablations.png", smooth=3)
for result in axiomrl.evaluate("runs/ablations", episodes=100, csv="episodes.csv"):
    print(f"{result['label']}, seed {result['seed']}: {result['info/success']:.0%} success")

# The folder holds a copy of coins.py, attention.py and curriculum.py, so it is all that a colleague needs.
shutil.copytree(run, "handed-over", dirs_exist_ok=True)
crowded = axiomrl.evaluate("handed-over", episodes=100, best=True, env_kwargs=CROWDED)
print(f"With up to 12 coins: {crowded['info/success']:.0%} success")

command("export", "handed-over", "--best", "--output", "policy.onnx", "--distribution")
coins, present = np.zeros((1, 16, 2), np.float32), np.zeros((1, 16), np.uint8)
coins[0, 11], present[0, 11] = (0.8, 0), 1
action, probabilities = onnxruntime.InferenceSession("policy.onnx").run(
    None, {"observation.coins": coins, "observation.present": present}
)
live = axiomrl.load("handed-over", best=True).probabilities({"coins": coins, "present": present})
print("For a coin to the right:", action, probabilities.round(2), "and live:", live.round(2))
