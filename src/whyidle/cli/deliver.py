"""Shows a result, and writes it in each form that the flags ask for."""

from __future__ import annotations

import argparse
import contextlib
import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

from rich.text import Text

from whyidle.cli import flags, output
from whyidle.report import Report, stored

if TYPE_CHECKING:
    from whyidle.report.comparison import Comparison
    from whyidle.report.tuning import Tuning


def deliver(
    document: Report | Tuning | Comparison, options: argparse.Namespace, stream: TextIO, closing: Sequence[Text] = ()
) -> None:
    wanted = flags.outputs(options)
    if flags.STANDARD_OUTPUT not in wanted.values():
        text_form = "whyidle.report.terminal" if isinstance(document, Report) else type(document).__module__
        lines = importlib.import_module(text_form).render(document, output.width_of(stream), options.details)
        with contextlib.suppress(OSError) if wanted else contextlib.nullcontext():  # a closed pipe must not cost a file
            output.show([*lines, *closing], stream)
    for form, name in wanted.items():
        if form == "json":
            output.write(name, stored.encode(document))
        elif form == "perfetto":
            from whyidle.analysis import perfetto

            assert isinstance(document, Report)
            output.write(name, perfetto.chunks(document, packed=name.endswith(".gz")))
            if selection := perfetto.selection(document):
                output.complain(selection)
        else:
            text = importlib.import_module(f"whyidle.report.{form}").render(document)
            output.write(name, text.encode(errors="replace"))
