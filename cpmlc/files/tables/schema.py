"""What is asked of a table, what its columns hold, and the roles that they are given."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np

from cpmlc.files.tables.cells import is_binary, is_probability
from cpmlc.files.tables.headings import is_identifier, is_index, known_labels
from cpmlc.files.tables.list_styles import ListStyle
from cpmlc.files.tables.table import TableFile
from cpmlc.validation import Names

Values = Literal["probabilities", "sets", "numbers"]


@dataclass(frozen=True)
class Request:
    """What a command expects of a table, and what the user said about it.

    Attributes
    ----------
    known
        The names that the rules or the model use.
    values
        What the cells must be: ``"probabilities"``, ``"sets"`` (0 and 1) or any ``"numbers"``.
    only_known
        Whether the columns that are not known pass through, however much they look like labels.
    order
        The names to assume for columns without a header.
    labels, columns, ignore, ids, shape
        The command-line options of those names.
    classes
        Whether the known names are classes, of which each row has one.
    """

    known: Names = field(default_factory=known_labels)
    values: Values = "probabilities"
    only_known: bool = False
    order: Sequence[str] = ()
    labels: Sequence[str] = ()
    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    ids: Sequence[str] = ()
    shape: str | None = None
    classes: bool = False

    def candidates(self, table: TableFile) -> list[int]:
        """The columns that the user has not set aside."""
        aside = {table.index(name) for name in (*self.ignore, *self.ids)}
        return [column for column in range(len(table.names)) if column not in aside]


@dataclass(frozen=True)
class Schema:
    """The roles of a table's columns. Those that have none pass through.

    Attributes
    ----------
    columns
        Where the data is. Wide: a column for each label. Long: the label, and any score. Lists:
        the cells that ``style`` reads.
    ids
        The columns that identify a row.
    labels
        Wide: the label of each column. Otherwise those that come first, before any that cells name.
    per_row
        Long: further columns that describe a whole row, and not one of its lines.
    """

    shape: str
    columns: tuple[int, ...]
    ids: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()
    style: ListStyle | None = None
    per_row: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        table: TableFile,
        request: Request,
        shape: str,
        columns: Sequence[int],
        labels: Sequence[str] = (),
        style: ListStyle | None = None,
    ) -> Self:
        """The schema of a table with a line for each row, whose identifier is among the rest."""
        others = sorted(set(range(len(table.names))) - set(columns))
        named = [at for at in others if is_identifier(table.names[at])]
        # An index comes first, but pandas writes it last to Parquet, under a name of its own.
        indexes = others[:1] + [at for at in others if table.names[at].startswith("__")]
        named += [at for at in indexes if is_index(table.names[at])]
        found = named[:1] if table.dialect.header else [at for at in others if at == 0]
        ids = [table.index(name) for name in request.ids] or found
        return cls(shape, tuple(columns), tuple(ids), tuple(labels), style)


class ColumnProfile(NamedTuple):
    """A column's heading, and what its cells in the first chunk are like.

    Attributes
    ----------
    numbers, texts
        How many cells are numbers or truth values, and how many are neither that nor blank.
    whole, binary, in_range
        Whether all of the numbers are whole, are 0 or 1, and lie between 0 and 1.
    least, greatest
        The extreme numbers; infinite where there are none.
    """

    at: int
    name: str
    numbers: int
    texts: int
    starts_with_text: bool
    whole: bool
    binary: bool
    in_range: bool
    least: float
    greatest: float

    @property
    def numeric(self) -> bool:
        """Whether it holds numbers. A few faulty cells are an error later, and do not hide it."""
        return self.numbers > self.texts

    @property
    def identifies(self) -> bool:
        """Whether the heading is that of an identifier or an index."""
        return is_identifier(self.name) or is_index(self.name)


def profile_columns(table: TableFile) -> list[ColumnProfile]:
    """The profile of every column."""
    positions = range(len(table.names))
    values, texts = table.head.try_numbers(positions)
    blank = np.isnan(values)
    facts = (
        (~blank).sum(axis=0),
        texts.sum(axis=0),
        texts[:1].any(axis=0),
        (blank | (values == np.round(values))).all(axis=0),
        is_binary(values).all(axis=0),
        is_probability(values).all(axis=0),
        values.min(axis=0, where=~blank, initial=np.inf),
        values.max(axis=0, where=~blank, initial=-np.inf),
    )
    return list(
        map(ColumnProfile, positions, table.names, *(np.asarray(fact).tolist() for fact in facts))
    )
