"""Works out in which order a state dict's layers run.

A file may have sorted the keys, so their own order says nothing. Three things do: numbers in the
names, the order in which PyTorch registered the modules, and the layers' widths. Words such as
"input" and "output" never decide an order, but they can cast doubt on one.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import combinations, islice, pairwise
from typing import TypeAlias

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]  # by the layer's name: (n_in, n_out)

# Each has words for the parts of a model, in the order in which those parts usually run.
USUAL_ORDERS = (
    (
        "in|input|first|stem",
        "hidden|mid|middle|body|trunk",
        "out|output|last|final|head|classifier",
    ),
    ("enc|encode|encoder", "dec|decode|decoder"),
)


def certain_order(shapes: Shapes, registered: list[str]) -> list[str]:
    """`registered` has PyTorch's module names, if the dict came straight from `state_dict()`."""
    runs = _numbered_runs(list(shapes))
    as_registered = [name for name in registered if name in shapes]
    if len(as_registered) == len(shapes):
        agrees = all(sorted(run, key=as_registered.index) == run for run in runs)
        if agrees and _connects(as_registered, shapes) and not _reads_backwards(as_registered):
            return as_registered
        if not agrees:  # so the numbers cannot be trusted either
            runs = [[name] for name in shapes]
    ends = {(shapes[run[0]][0], shapes[run[-1]][1]) for run in runs}
    if len(ends) == len(runs):  # two runs with the same widths at both ends could change places
        orders = list(islice(_connected_orders([], runs, shapes), 2))
        if len(orders) == 1:
            return orders[0]
    raise ValueError(
        "the names and widths of these layers do not give one certain order. List them from the "
        f"inputs to the outputs, as layers=[...]. Their (inputs, outputs) are {dict(shapes)}"
    )


def _numbered_runs(names: list[str]) -> list[list[str]]:
    """Groups of names that differ only in their numbers, such as fc2 and fc10, each in order."""
    runs: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: list(map(int, re.findall(r"\d+", name)))):
        runs.setdefault(re.sub(r"\d+(\.\d+)*", "#", name), []).append(name)
    return list(runs.values())


def _reads_backwards(order: list[str]) -> bool:
    """Whether, for instance, "output" comes before "input" among the parts of one module."""
    for first, second in combinations(order, 2):
        parts = zip(first.split("."), second.split("."), strict=False)
        earlier, later = next(((a, b) for a, b in parts if a != b), ("", ""))
        for usual in USUAL_ORDERS:
            places = _place(earlier, usual), _place(later, usual)
            if places[0] > places[1] >= 0:
                return True
    return False


def _place(name: str, usual: tuple[str, ...]) -> int:
    """-1, if the name has none of these words."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+", name)}
    return next((place for place, known in enumerate(usual) if words & set(known.split("|"))), -1)


def _connects(order: list[str], shapes: Shapes) -> bool:
    return all(shapes[first][1] == shapes[second][0] for first, second in pairwise(order))


def _connected_orders(
    start: list[str], runs: list[list[str]], shapes: Shapes
) -> Iterator[list[str]]:
    """Every way to go on from `start` through all the runs, with widths that match."""
    if not runs:
        yield start
    for run in runs:
        if _connects(start[-1:] + run, shapes):
            others = [other for other in runs if other is not run]
            yield from _connected_orders(start + run, others, shapes)
