"""Flags that several commands share."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from whyidle.model.errors import InputError

STANDARD_OUTPUT = "-"
_FORMS = ("json", "html", "markdown", "perfetto")
_Number = TypeVar("_Number", int, float)


def positive(kind: Callable[[str], _Number]) -> Callable[[str], _Number]:
    def parse(text: str) -> _Number:
        with contextlib.suppress(ValueError, OverflowError):
            if (number := kind(text)) > 0 and math.isfinite(number):
                return number
        raise argparse.ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number above 0")

    return parse


def not_negative(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(text)) < math.inf:
            return number
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")


def add_report_flags(parser: argparse.ArgumentParser, priced: bool = True, traced: bool = False) -> None:
    parser.add_argument("--json", metavar="FILE", help="also write the report as JSON")
    parser.add_argument("--html", metavar="FILE", help="also write it as one page that opens offline")
    parser.add_argument("--markdown", metavar="FILE", help="also write it for a pull request or an issue")
    if traced:
        parser.add_argument("--perfetto", metavar="FILE", help="also write the trace, with the ledger as a track")
    parser.add_argument("--details", action="store_true", help="show every finding and note, and the kernels")
    if priced:
        parser.add_argument(
            "--price-per-hour",
            type=positive(float),
            metavar="X",
            help="of one GPU (default: an estimate for its model)",
        )
        parser.add_argument(
            "--grid-intensity", type=not_negative, metavar="G", help="grams of CO2 per kWh (default: the world's mean)"
        )


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a script, or any command line")


def command_words(options: argparse.Namespace) -> list[str]:
    if options.module is not None:
        return ["-m", *options.module, *options.command]
    return list(options.command[1:] if options.command[:1] == ["--"] else options.command)


def outputs(options: argparse.Namespace) -> dict[str, str]:
    """The file that is wanted for each form."""
    return {form: name for form in _FORMS if (name := getattr(options, form, None)) is not None}


def check_outputs(
    options: argparse.Namespace, runs_job: bool = False, made_later: Path | None = None, inputs: Iterable[Path] = ()
) -> None:
    """Before the work, so that a typing mistake does not cost a run."""
    wanted = outputs(options)
    taken = {os.path.realpath(path): "its input" for path in inputs} if wanted else {}
    for form, name in wanted.items():
        check_output(name, runs_job, made_later, form)
        if (place := os.path.realpath(name)) in taken and place != os.devnull:
            raise InputError(f"--{form} {name} would overwrite {taken[place]}. Choose another name.")
        taken[place] = f"the output of --{form}"


def check_output(name: str | None, runs_job: bool = False, made_later: Path | None = None, form: str = "json") -> None:
    if name == STANDARD_OUTPUT and runs_job:
        raise InputError(f"Standard output belongs to the job, so --{form} needs a file. Give it a name.")
    if name is None or name == STANDARD_OUTPUT:
        return
    path = Path(name)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name, such as {path / f'report.{form}'}")
    if made_later and path.parent.resolve() == made_later.resolve():
        return
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied. Choose another place.")
