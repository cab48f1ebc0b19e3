"""Printing figures as Markdown, ready to paste into the docs."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any


def show(head: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in itertools.chain([head, ["---"] * len(head)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print(flush=True)
