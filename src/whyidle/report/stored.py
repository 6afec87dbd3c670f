"""Reports as JSON files."""

from __future__ import annotations

import json
from typing import NoReturn

import msgspec

from whyidle.model.errors import InputError
from whyidle.report.document import FORMAT, Report


class _Version(msgspec.Struct):
    format: int


def encode(document: msgspec.Struct) -> bytes:
    # The standard encoder can write the lone surrogates that stand for a file name's undecodable bytes.
    return json.dumps(msgspec.to_builtins(document), indent=1).encode() + b"\n"


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a number")


def decode(content: bytes, source: str) -> Report:
    try:
        document = json.loads(content, parse_constant=_refuse)
        if (version := msgspec.convert(document, _Version).format) > FORMAT:
            raise InputError(f"{source} has format {version}, from a newer whyidle. Run: pip install -U whyidle")
        return msgspec.convert(document, Report)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{source} is a damaged report ({error}). Analyze its trace or run folder again.") from None
