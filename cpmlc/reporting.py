"""Reports made of sentences and tables, shown as text or in a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import islice
from math import inf, isfinite, isnan
from textwrap import fill
from typing import Any, NamedTuple

from cpmlc.errors import listing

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


@dataclass(frozen=True)
class ConstraintResult:
    """How one constraint fares.

    Attributes
    ----------
    value
        Of the constrained expression: the worst piece of a ``max``, the inside of an ``abs``,
        the left side less the right. NaN for a ratio of nothing.
    lower, upper
        Its bounds, infinite where there is none.
    slack
        The distance to the nearer bound, negative beyond it.
    multiplier
        See `Solution.multipliers`.
    confidence_bound
        Under ``confidence=``, a bound on the population's value, or a pair of them.
    """

    value: float
    lower: float
    upper: float
    slack: float
    holds: bool
    multiplier: float | None = None
    confidence_bound: float | Sequence[float] | None = None

    @property
    def vacuous(self) -> bool:
        """Whether this bound on a ratio holds only because its denominator is zero."""
        return isnan(self.value)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, with None for what is infinite or undefined."""
        return {key: json_ready(value) for key, value in vars(self).items()} | {
            "vacuous": self.vacuous
        }


def constraint_page(results: dict[str, ConstraintResult]) -> Page:
    """The constraints as a table. Of very many, those that matter most are shown."""
    if not results:
        return []
    order = sorted(results, key=lambda n: (results[n].holds, -abs(results[n].multiplier or 0)))
    shown = set(order[:MOST_LINES])
    columns = {
        "value": lambda result: number(result.value),
        "bound": _bound_text,
        "confidence bound": _confidence_text,
        "slack": lambda result: number(result.slack, 3),
        "multiplier": lambda result: number(result.multiplier, 5),
        "": lambda result: "-" if result.holds else "broken",
    }
    names = [name for name in results if name in shown]
    cells = {title: [text(results[name]) for name in names] for title, text in columns.items()}
    cells = {title: column for title, column in cells.items() if set(column) != {"-"}}
    page: Page = [Table(["constraint", *cells], list(zip(names, *cells.values(), strict=True)))]
    if len(results) > len(names):
        page.append(f"{len(results) - len(names):,} more are in .constraints, or under --json.")
    if vacuous := [repr(name) for name, result in results.items() if result.vacuous]:
        page.append(
            f"Vacuous: {listing(vacuous)}. Such a bound on a ratio holds only because nothing is "
            "chosen, so its denominator is zero. Add a least rate or recall to rule that out."
        )
    return page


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


def _bound_text(result: ConstraintResult) -> str:
    lower, upper = number(result.lower), number(result.upper)
    if result.lower == -inf or result.upper == inf:
        return f"<= {upper}" if result.lower == -inf else f">= {lower}"
    return f"== {upper}" if result.lower == result.upper else f"{lower} to {upper}"


def _confidence_text(result: ConstraintResult) -> str:
    bounds = result.confidence_bound
    return " to ".join(map(number, bounds)) if isinstance(bounds, Sequence) else number(bounds)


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
