"""`save` and `load` against PyTorch's, which neither syncs to the disk nor checks what it reads."""

import tempfile
from pathlib import Path

import torch

import fastnn
from benches.harness import figure, publish, seconds_per_call, table

SHAPES = ([30, 100, 50, 2], [600, 700, 300, 20], [3000, 5000, 1500])


def row(sizes, folder):
    net, ours, theirs = fastnn.Network(sizes, seed=0), folder / "ours", folder / "theirs"
    state = fastnn.to_state_dict(net)
    calls = (
        lambda: fastnn.save(net, ours),
        lambda: torch.save(state, theirs),
        lambda: fastnn.load(ours),
        lambda: torch.load(theirs),
    )
    times = [figure(1e3 * seconds_per_call(call)) for call in calls]
    return [f"{figure(net.params.nbytes / 1e6)} MB", *times]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rows = [row(sizes, Path(folder)) for sizes in SHAPES]
    header = ["ms a call", "`save`", "`torch.save`", "`load`", "`torch.load`"]
    publish("files", table(header, rows), "model-files.md")
