"""Read scores whose labels are given in advance, such as the classes of a model."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow.compute as pc

from cpmlc.errors import InputError, listing, suggestion
from cpmlc.files.tables.labelled import LabelTable, Request, is_binary
from cpmlc.files.tables.names import Vocabulary, folded, is_identifier, is_index, is_score_heading
from cpmlc.files.tables.shapes import read_shape
from cpmlc.files.tables.table import Table
from cpmlc.files.tables.wide import WideTable, like_labels

Found = list[tuple[str, int]]

_ADVICE = "Name the columns of scores, in class order, with --columns."


def read_classes(table: Table, request: Request, classes: Sequence[object]) -> LabelTable:
    """The table with ``classes`` as its labels, in their order.

    Columns match by name, also behind a common prefix or suffix such as ``p_``; columns without
    names match by position. With two classes one column will do, and is then the only label of the
    result. If its name is no class, it is the second class's score.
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
    """The columns named after classes. Of several such families, one must be the likeliest."""
    if not table.dialect.header:
        return []
    families = _families(table, request)
    merits = {
        affix: (not _are_flags(table, [at for _, at in found]), len(found), affix == ("", ""))
        for affix, found in families.items()
    }
    best = [families[affix] for affix, merit in merits.items() if merit == max(merits.values())]
    rivals = [found[0][1] for found in best]
    if len(best) == 1 and len(best[0]) == 1 and not request.columns and _are_flags(table, rivals):
        rivals += _fractions(table, request)  # A class's 0 and 1 beside scores may be the truth.
    if len(rivals) > 1:
        raise InputError(
            f"{table.name}: the scores may be in {' or in '.join(map(table.title, rivals[:3]))}. "
            + _ADVICE
        )
    return best[0] if best else []


def _families(table: Table, request: Request) -> dict[tuple[str, str], Found]:
    """For each prefix and suffix, the columns that have a class's name between the two."""
    classes, chosen = request.order, [table.index(name) for name in request.columns]
    headings = {at: folded(table.names[at]) for at in chosen or request.candidates(table)}
    affixes = [("", "")] + [
        (parts[0], parts[2])
        for heading in headings.values()
        for name in classes[-2:]
        for parts in (heading.partition(folded(name)), heading.rpartition(folded(name)))
        if parts[1]
    ]
    # pandas numbers its columns from 0, whatever the classes are called.
    misnumbered = "0" in headings.values() and request.known.find("0") is None
    families = {}
    for prefix, suffix in dict.fromkeys(affixes):
        cores = {
            at: heading[len(prefix) :].removesuffix(suffix) if prefix or suffix else table.names[at]
            for at, heading in headings.items()
            if heading.startswith(prefix) and heading.endswith(suffix)
        }
        found = [(name, at) for at, core in cores.items() if (name := request.known.find(core))]
        word = (prefix + suffix).strip("_.()[]=")
        lone = "_" not in word and is_score_heading(word) if prefix or suffix else not misnumbered
        if len(found) >= (len(chosen) or (1 if lone else len(classes))):
            families[prefix, suffix] = found
    return families


def _are_flags(table: Table, columns: list[int]) -> bool:
    return bool(is_binary(table.head.try_numbers(columns)[0]).all())


def _fractions(table: Table, request: Request) -> list[int]:
    """The columns that look like scores: not all whole numbers, and in range."""
    columns = like_labels(table, replace(request, values="numbers"), request.candidates(table), [])
    return like_labels(table, request, columns, []) or columns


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
            f"({listing(names)}); the {len(table.names):,} columns are {table.listed()}. " + _ADVICE
        )
    return list(zip(names, columns, strict=True))


def _score_columns(table: Table, request: Request) -> list[int]:
    candidates, count = request.candidates(table), len(request.order)
    columns = _fractions(table, request)
    if not table.dialect.header and len(candidates) in (count, 1):
        # Beside one column of scores, whole numbers are identifiers or true classes.
        return columns if count == 2 and len(columns) == 1 else candidates
    headed = [at for at in candidates if is_score_heading(table.names[at])]
    headed = [at for at in headed if at in columns or not (columns and _are_flags(table, [at]))]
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
    ids = ids or [at for at in candidates if not is_index(table.names[at])]
    ids = ids if table.dialect.header else [0] * (len(table.names) == 3 and bool(texts))
    for column in set(candidates[:10]) - set(ids[:1]) if ids else ():
        words = head.words(column)
        pairs = set(zip(head.words(ids[0]), words, strict=True))
        known = [request.known.find(word) is not None for word in set(words)]
        if len(pairs) == len(head) and sum(known) > len(known) / 2 and _repeats(table, ids[0]):
            return "long"
    return "wide"


def _repeats(table: Table, column: int) -> bool:
    """Whether most of the first identifiers come again, perhaps far down in the file."""
    first, lines = table.head.texts(column).unique(), 0
    for chunk in table.chunks():
        lines += pc.sum(pc.is_in(chunk.texts(column), first)).as_py()
        if lines >= 1.5 * len(first):
            return True
    return False
