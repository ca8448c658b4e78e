"""One rule, with its name and the place where it was written."""

from dataclasses import dataclass, field

from cpmlc.logic.formula import KEYWORDS, Formula
from cpmlc.syntax import quoted


@dataclass(frozen=True, slots=True)
class Rule:
    """A formula that must hold in every row. Rules are equal if formula and given name are."""

    formula: Formula
    given_name: str | None = None
    file: str | None = field(default=None, compare=False)
    line: int | None = field(default=None, compare=False)
    comment: str | None = field(default=None, compare=False)
    typed: str | None = field(default=None, compare=False, repr=False)

    @property
    def text(self) -> str:
        """The formula in the rule language, as the user typed it if they did."""
        return self.typed or str(self.formula)

    @property
    def name(self) -> str:
        """The given name, or else the text."""
        return self.given_name or self.text

    @property
    def source(self) -> str:
        """The file and line, as far as they are known."""
        if self.line is None:
            return self.file or ""
        return f"{self.file}:{self.line}" if self.file else f"line {self.line}"

    @property
    def cited(self) -> str:
        """The rule, its source and its comment, as reports show them."""
        parts = (
            str(self),
            self.source and f"({self.source})",
            self.comment and f"# {self.comment}",
        )
        return "  ".join(filter(None, parts))

    def __str__(self) -> str:
        return f"{quoted(self.given_name, KEYWORDS)}: {self.text}" if self.given_name else self.text
