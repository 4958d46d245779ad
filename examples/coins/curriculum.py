"""Adds a coin whenever most episodes with the present number succeed."""

from typing import Any

import axiomrl

MOST_COINS = 6


class Curriculum(axiomrl.Callback):
    """A resumed run goes on at its level, since env attributes are kept with the checkpoints."""

    every_episodes = 200

    def on_episodes(self, run: axiomrl.LiveRun, episodes: dict[str, Any]) -> None:
        coins = run.get_env_attr("coins")
        if episodes["info/success"] > 0.7 and coins < MOST_COINS:
            run.set_env_attr("coins", coins := coins + 1)
        run.log(coins=coins)
