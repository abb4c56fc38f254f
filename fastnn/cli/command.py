"""The `fastnn` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import fastnn
from fastnn.backends import BACKENDS, why_unavailable


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("fastnn", description=fastnn.__doc__)
    parser.add_argument("--version", action="version", version=fastnn.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="say which backend runs, and why not the others")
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
            print(f"installed in {Path(fastnn.__file__).parent}")
            for backend in BACKENDS:
                print(f"  {backend:9}{why_unavailable(backend) or 'available'}")
        else:
            from fastnn.cli import demo

            demo.run(options.files, options.plots)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        parser.exit(1, f"fastnn: {error}\n")
