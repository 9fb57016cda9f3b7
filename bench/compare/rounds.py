"""Measuring in rounds, so that all sides of a comparison meet the same noise."""

import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

Figures = dict[str, Any]


@dataclass
class Report:
    figures: Figures
    # Markdown, as docs/performance.md shows it.
    text: str

    def __add__(self, other: "Report") -> "Report":
        return Report(self.figures | other.figures, f"{self.text}\n\n{other.text}".strip())


def medians(rounds: int, measure: Callable[[], Figures]) -> Figures:
    return summarize([measure() for _ in range(rounds)])


def summarize(results: Sequence[Figures]) -> Figures:
    """The median of each figure over the rounds, and the range of each ratio, named `…vs_…`."""
    figures: Figures = {}
    for name in results[0]:
        values = [result[name] for result in results]
        figures[name] = statistics.median(values)
        if "vs_" in name:
            figures |= {f"{name}_min": min(values), f"{name}_max": max(values)}
    return figures


@contextmanager
def on_cores(cores: slice) -> Iterator[None]:
    """Confines this thread, and the threads and programs that it starts, to some of its cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[cores] or allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


ALL_CORES = slice(None)
LAST_CORE = slice(-1, None)
OTHER_CORES = slice(None, -1)


def number(value: float) -> str:
    """At least three significant digits."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def ratio(figures: Figures, name: str) -> str:
    median, low, high = (number(figures[name + suffix]) for suffix in ("", "_min", "_max"))
    return f"{median} ({low} to {high})"


def table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = "|---|" + "--:|" * (len(headings) - 1)
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    return "\n".join([title, "", lines[0], rule, *lines[1:]])
