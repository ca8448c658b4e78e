"""Read scores whose labels are given in advance, such as the classes of a model."""

from collections.abc import Sequence
from dataclasses import replace

from cpmlc.errors import InputError, listing, suggestion
from cpmlc.files.tables.labelled import LabelTable, Request
from cpmlc.files.tables.names import Vocabulary, folded, is_identifier, is_score_heading
from cpmlc.files.tables.shapes import read_shape
from cpmlc.files.tables.table import Table
from cpmlc.files.tables.wide import WideTable, like_labels

Found = list[tuple[str, int]]

_ADVICE = "Name the columns of scores, in class order, with --columns."


def read_classes(table: Table, request: Request, classes: Sequence[object]) -> LabelTable:
    """The table with ``classes`` as its labels, in their order.

    Columns match by name, also behind a common prefix such as ``p_``; columns without names match
    by position. With two classes one column will do, and is then the only label of the result. If
    its name is no class, it is the second class's score.
    """
    names = [str(name) for name in classes]
    request = replace(request, known=Vocabulary(names), only_known=True, order=names)
    found = [] if request.shape in ("long", "lists") else _by_name(table, request)
    if not found and (request.shape or _shape(table, request)) != "wide":
        source = read_shape(table, replace(request, labels=request.labels or names))
        if source.labels == names and source.unlisted == "free":
            return source
        stranger = next((label for label in source.labels if label not in names), None)
        cause = f"{stranger!r} is no class.{suggestion(stranger, names)}"
        raise InputError(f"{table.name}: {cause if stranger else 'no scores are in class order.'}")
    found = found or _by_position(table, request)
    present = [name for name, _ in found]
    if (absent := [name for name in names if name not in present]) and len(names) > 2:
        raise InputError(
            f"{table.name}: the class {absent[0]!r} has no column."
            f"{suggestion(absent[0], set(table.names) - set(present))} {_ADVICE}"
        )
    found.sort(key=lambda pair: names.index(pair[0]))
    return WideTable(table, request, [at for _, at in found], [name for name, _ in found])


def _by_name(table: Table, request: Request) -> Found:
    if not table.dialect.header:
        return []
    chosen = [table.index(name) for name in request.columns]
    headings = {at: table.names[at] for at in chosen or request.candidates(table)}
    last = folded(request.order[-1])
    prefixes = [text.removesuffix(last) for text in map(folded, headings.values())]
    for prefix in dict.fromkeys(["", *prefixes]):
        found = [
            (name, at)
            for at, heading in headings.items()
            if folded(heading).startswith(prefix)
            and (name := request.known.find(folded(heading)[len(prefix) :] if prefix else heading))
        ]
        # pandas numbers its columns from 0, whatever the classes are called.
        misnumbered = "0" in headings.values() and request.known.find("0") is None
        enough = len(chosen) or (len(request.order) if prefix or misnumbered else 1)
        if len(found) >= enough:
            return found
    return []


def _by_position(table: Table, request: Request) -> Found:
    classes = list(request.order)
    columns = [table.index(name) for name in request.columns] or _score_columns(table, request)
    names = [request.known.spelling(label) for label in request.labels] or classes
    if strangers := [name for name in names if name not in classes]:
        raise InputError(
            f"--labels: {strangers[0]!r} is no class.{suggestion(strangers[0], classes)}"
        )
    if len(columns) == 1 and len(classes) == 2:
        names = names[-1:]
        table.note(f"Took {table.title(columns[0])} as the score of the class {names[0]!r}.")
    elif len(columns) != len(names):
        raise InputError(
            f"{table.name}: expected a column of scores for each of the {len(names):,} classes "
            f"({listing(names)}); the {len(table.names):,} columns are {listing(table.names)}. "
            + _ADVICE
        )
    return list(zip(names, columns, strict=True))


def _score_columns(table: Table, request: Request) -> list[int]:
    candidates, count = request.candidates(table), len(request.order)
    if not table.dialect.header and len(candidates) in (count, 1):
        return candidates
    columns = like_labels(table, replace(request, values="numbers"), candidates, [])
    headed = [at for at in candidates if is_score_heading(table.names[at])]
    if count == 2 and len(headed) == 1:
        return headed
    numbered = [table.names[at] for at in columns] == [str(at) for at in range(len(columns))]
    # Columns with names of their own may stand in any order, so their position says nothing.
    return columns if len(columns) == 1 or numbered or not table.dialect.header else []


def _shape(table: Table, request: Request) -> str:
    """Long if the identifiers repeat beside a column of classes; lists if cells are nested."""
    head, candidates = table.head, request.candidates(table)
    unreadable = head.take(slice(1)).try_numbers(candidates)[1].sum(axis=0)
    texts = [at for at, text in zip(candidates, unreadable, strict=True) if text]
    if any(head.texts(at)[0].as_py().lstrip().startswith(("[", "{")) for at in texts):
        return "lists"
    ids = [table.index(name) for name in request.ids]
    ids = ids or [at for at in candidates if is_identifier(table.names[at])]
    ids = ids if table.dialect.header else [0] * (len(table.names) == 3 and bool(texts))
    if ids and len(head.texts(ids[0]).unique()) * 1.5 <= len(head):
        for column in set(candidates[:10]) - set(ids):
            words = head.words(column)
            pairs = set(zip(head.words(ids[0]), words, strict=True))
            known = [request.known.find(word) is not None for word in set(words)]
            if len(pairs) == len(head) and sum(known) > len(known) / 2:
                return "long"
    return "wide"
