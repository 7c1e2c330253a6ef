"""Figures as Markdown, a row at a time, since each takes a while."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from ksregnet_core.errors import InputError

Row = TypeVar("Row")


def chosen(rows: Mapping[str, Row], names: Sequence[str]) -> list[Row]:
    """The named rows, or all of them."""
    for name in names:
        if name not in rows:
            raise InputError(f"there is no row {name!r}: choose from {', '.join(rows)}")
    return [rows[name] for name in names or rows]


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
