"""The `gpuboost` command. Each subcommand imports what it needs, so that `--help` is quick."""

import argparse
import sys
from importlib import import_module

COMMANDS = {
    "demo": "fit a real data set on each back end that works here, and compare the models",
    "backends": "list the back ends that work here, and say why the others don't",
}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gpuboost", description="Boosted trees on CPU and GPU.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, description=summary)
    command = parser.parse_args(arguments).command
    try:
        return import_module(f"gpuboost.cli.{command}").run()
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 130
