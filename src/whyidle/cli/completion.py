"""Print a script that completes commands and flags in a shell."""

from __future__ import annotations

import argparse
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def execute(options: argparse.Namespace) -> int:
    from whyidle.cli import shells

    sys.stdout.write(getattr(shells, options.shell)(shells.describe(options.parsers)))
    sys.stdout.flush()
    return 0
