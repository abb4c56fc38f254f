"""The `fastnn` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import fastnn
from fastnn.cli.info import print_installation, print_plans


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("fastnn", description=fastnn.__doc__)
    parser.add_argument("--version", action="version", version=fastnn.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    info = commands.add_parser("info", help="say which backend runs, and why not the others")
    info.add_argument(
        "sizes", nargs="*", type=int, help="a network's widths, to show the plans that it would get"
    )
    info.add_argument("--rows", type=int, default=128, help="in a batch (default: 128)")
    info.add_argument("--activation", default="relu")
    info.add_argument("--loss", default="squared_error")
    info.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    demo = commands.add_parser("demo", help="train the flower and the digits")
    demo.add_argument(
        "files", nargs="*", type=Path, help=".mat files with X, y and, if you have them, Theta1..."
    )
    demo.add_argument("--plots", type=Path, metavar="FOLDER", help="draw pictures into this folder")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        print(
            "fastnn {}, backend: {backend}, threads: {n_threads}".format(
                fastnn.__version__, **fastnn.get_config()
            )
        )
        if options.command == "info":
            print_installation()
            if options.sizes:
                print_plans(
                    options.sizes, options.rows, options.activation, options.loss, options.dtype
                )
        else:
            from fastnn.cli import demo

            demo.run(options.files, options.plots)
    except (ValueError, MemoryError, OSError, ModuleNotFoundError) as error:
        parser.exit(1, f"fastnn: {error}\n")
