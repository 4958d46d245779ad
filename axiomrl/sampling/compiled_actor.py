"""The actor that runs a policy as machine code. It needs no torch, so neither does a worker that has one."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from axiomrl.compiler.machine import Call, Group, Machine, aligned_bytes
from axiomrl.envs.spaces.layout import Arrays


class Placed(NamedTuple):
    """An array in a program's memory. The offset and the strides are in bytes."""

    shape: tuple[int, ...]
    dtype: str
    offset: int
    strides: tuple[int, ...]


class ActingProgram(NamedTuple):
    """One step of a policy, compiled for a `tile` of rows. More rows are several tiles, end to end."""

    code: bytes
    steps: Sequence[Call | Group]
    tile: int
    size: int  # of its memory
    offsets: list[int]  # of each buffer
    advances: list[int]  # of each buffer, from one tile to the next
    constants: dict[int, bytes]  # by their offset
    weights: list[Placed]  # in the order of the shared vector
    rows: dict[str, Placed]
    results: list[Placed]  # actions and log-probabilities
    carry: dict[str, Placed]
    draws: Placed  # the count of random numbers, which is all of their generator's state


class CompiledActor:
    """It has room for as many rows and seats as its program was made for."""

    def __init__(self, program: ActingProgram) -> None:
        memory = aligned_bytes(program.size)
        for offset, content in program.constants.items():
            memory[offset : offset + len(content)] = np.frombuffer(content, np.uint8)

        def array(placed: Placed) -> np.ndarray:
            return np.ndarray(placed.shape, placed.dtype, memory, placed.offset, placed.strides)

        self._tile = program.tile
        self._weights = list(map(array, program.weights))
        self.weights = np.zeros(sum(own.size for own in self._weights), np.float32)
        self._pieces = np.split(self.weights, np.cumsum([own.size for own in self._weights])[:-1])
        self._rows = {name: array(placed) for name, placed in program.rows.items()}
        self._results = list(map(array, program.results))
        self._carry = {name: array(placed) for name, placed in program.carry.items()}
        self._draws = array(program.draws).data  # which is quicker to index than an array
        starts, advances = memory.ctypes.data + np.array(program.offsets), np.array(program.advances)
        tiles = range(len(self._results[0]) // program.tile)
        self._machine = Machine(program.code)
        self._run = self._machine.link(
            [(program.steps, (starts + tile * advances).tolist()) for tile in tiles]
        )
        self._by_count: dict[int, tuple[int, np.ndarray | None, tuple[np.ndarray, ...]]] = {}

    def use_weights(self) -> None:
        for own, piece in zip(self._weights, self._pieces, strict=True):
            own[...] = piece.reshape(own.shape)

    def rng(self, seed: int) -> list[int]:
        """A count to draw from. Each seed starts at a random one of 2^64, so that their numbers differ."""
        return np.random.SeedSequence(seed).generate_state(1, np.uint64).view(np.int64).tolist()

    def inputs(self, count: int) -> Arrays:
        return {name: array[:count] for name, array in self._rows.items()}

    def act(self, count: int, rng: list[int]) -> tuple[Any, ...]:
        tiles, idle_seats, results = self._by_count.get(count) or self._plan(count)
        if idle_seats is not None:  # the last tile's other rows are left from before, and must leave no trace
            idle_seats.fill(-1)
        self._draws[0] = rng[0]
        is_out_of_range = self._run(tiles)
        rng[0] = self._draws[0]
        if is_out_of_range:
            raise IndexError("the policy was given a choice that lies outside its space")
        return results

    def carry(self, seats: np.ndarray) -> Arrays:
        return {name: values[seats] for name, values in self._carry.items()}

    def _plan(self, count: int) -> tuple[int, np.ndarray | None, tuple[np.ndarray, ...]]:
        tiles = math.ceil(count / self._tile)
        is_padded = "seat" in self._rows and count % self._tile
        idle_seats = self._rows["seat"][count : tiles * self._tile] if is_padded else None
        self._by_count[count] = tiles, idle_seats, tuple(values[:count] for values in self._results)
        return self._by_count[count]
