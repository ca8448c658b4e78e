"""Reports made of sentences and tables, shown as text or in a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import islice
from math import isfinite, isnan
from textwrap import fill
from typing import Any, NamedTuple

MOST_LINES = 40

_WIDTH = 100


class Table(NamedTuple):
    """Rows of text under a header. The first ``left`` columns are names; the rest align right."""

    header: Sequence[str]
    rows: Iterable[Sequence[str]]
    title: str = ""
    left: int = 1


Page = list[str | Table]


class Reported:
    """Prints its report, in a terminal and in Jupyter."""

    def _page(self) -> Page:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(_text(part) for part in self._page())

    def _repr_html_(self) -> str:
        return "<div>" + "".join(_html(part) for part in self._page()) + "</div>"


class Details(Reported):
    """A report with all of its tables, at full length."""

    def __init__(self, page: Page) -> None:
        self._parts = shortened(page, None)

    def _page(self) -> Page:
        return self._parts


def shortened(page: Page, most_lines: int | None) -> Page:
    """The page with its tables cut short. Lines that come from a generator are not made in vain."""
    parts: Page = []
    for part in page:
        if isinstance(part, str):
            parts.append(part)
            continue
        lines = iter(part.rows)
        parts.append(part._replace(rows=list(islice(lines, most_lines))))
        if next(lines, None):
            parts.append("The rest of this table is in .details(), or cpmlc solve --details.")
    return parts


def number(value: float | None, digits: int = 6) -> str:
    """A number for a report."""
    if value is None or isnan(value):
        return "-" if value is None else "undefined"
    return f"{value + 0.0:.{digits}g}"


def counted(number: int, noun: str) -> str:
    """A number with its noun, as in "1 row" and "2 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def json_ready(value: object) -> Any:
    """Plain data that JSON can hold. It has no word for NaN or infinity, so those become null."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if isinstance(value, float) and not isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)


def _text(part: str | Table) -> str:
    if isinstance(part, str):
        return fill(part, _WIDTH, break_long_words=False, break_on_hyphens=False)
    lines = [part.header, *part.rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligned = [
        "  ".join(
            cell.ljust(width) if position < part.left else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    ]
    return "\n".join([part.title] * bool(part.title) + ["  " + line for line in aligned])


def _html(part: str | Table) -> str:
    if isinstance(part, str):
        return f"<p>{escape(part)}</p>"

    def line(cells: Sequence[str], tag: str) -> str:
        sides = ["left"] * part.left + ["right"] * len(cells)
        return (
            "<tr>"
            + "".join(
                f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=False)
            )
            + "</tr>"
        )

    title = f"<p><b>{escape(part.title)}</b></p>" if part.title else ""
    body = "".join(line(row, "td") for row in part.rows)
    return f"{title}<table><thead>{line(part.header, 'th')}</thead><tbody>{body}</tbody></table>"
