"""What the default method's courses share: they follow several scans at once, and carry each one's state along."""

import random
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import TypeVar

import torch
from torch.utils._pytree import tree_map

Item = TypeVar("Item")


def in_turn(stream: Callable[[random.Random], Iterator[Item]], count: int, seed_offset: int = 0) -> Iterator[Item]:
    """From each of `count` endless streams in turn. Their dice follow from torch's seed as the first item is taken."""
    dice = random.Random(torch.initial_seed() + seed_offset)
    yield from map(next, cycle([stream(dice) for _ in range(count)]))


def carried_on(state: Item) -> Item:
    """Tensors, however nested, as the next step starts from them: with no history, and finite."""
    return tree_map(lambda x: x.detach().nan_to_num(0, 0, 0), state)
