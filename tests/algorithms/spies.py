"""Algorithms that show a test what they were given to learn from."""

import torch

from axiomrl.algorithms.parts.base import find_algorithm
from axiomrl.algorithms.parts.from_replay import Minibatch


def spy_on(algo, monkeypatch):
    """A list that gains a copy of each minibatch that the algorithm learns from, in the env's units."""
    algorithm, minibatches = find_algorithm(algo), []
    learn = algorithm.learn

    def noting(self, batch):
        minibatches.append(joined([batch]))
        return learn(self, batch)

    monkeypatch.setattr(algorithm, "learn", noting)
    monkeypatch.setattr(algorithm, "scales_rewards", False, raising=False)
    return minibatches


def joined(minibatches):
    """One minibatch with the rows of all."""

    def join(pieces):
        if isinstance(pieces[0], dict):
            return {name: join([each[name] for each in pieces]) for name in pieces[0]}
        return torch.cat(pieces)

    return Minibatch(*map(join, zip(*minibatches, strict=True)))
