"""A result as one web page that needs no other file and no network."""

from __future__ import annotations

from whyidle.report.comparison import Comparison
from whyidle.report.document import Report
from whyidle.report.html import comparison, diagnosis, page, tuning
from whyidle.report.tuning import Tuning

__all__ = ["render"]


def render(document: Report | Tuning | Comparison) -> str:
    if isinstance(document, Tuning):
        return page.render(tuning.compose(document))
    if isinstance(document, Comparison):
        return page.render(comparison.compose(document))
    return page.render(diagnosis.compose(document))
