"""Diagnose traces, logs, run folders or saved reports."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from whyidle.cli import flags
from whyidle.model.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a file or a folder; the format is told from the content"
    )
    parser.add_argument("--fail-on-findings", action="store_true", help="exit with 1 if there are any")
    flags.add_report_flags(parser)


def execute(options: argparse.Namespace) -> int:
    from whyidle import analysis
    from whyidle.cli import output
    from whyidle.report import stored

    flags.check_output(options.json)
    inputs = analysis.find(options.paths)
    if options.json and Path(options.json).resolve() in {
        path.resolve() for path in (*dict(inputs.traces), *inputs.logs, *inputs.telemetry)
    }:
        raise InputError(f"--json {options.json} would overwrite its input. Choose another name.")
    with output.reading(inputs.size_bytes) as progress:
        report = output.priced(analysis.analyze_inputs(inputs, progress), options)
    if options.json != flags.STANDARD_OUTPUT:
        output.show_report(report, sys.stdout, options.details)
    if options.json:
        output.write(options.json, stored.encode(report))
    return int(options.fail_on_findings and bool(report.findings))
