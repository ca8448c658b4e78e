"""A mixed-integer linear programme as plain arrays with names, and its LP and MPS files."""

import re
import shutil
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import highspy
from scipy.sparse import csr_array

from cpmlc.errors import InputError, listing
from cpmlc.files.output import whole_file
from cpmlc.files.text import FilePath, format_suffix
from cpmlc.validation import BoolArray, FloatArray

_LONGEST_NAME = 200
_WORDS = {
    **{"<->": "iff", "->": "implies", "<=": "le", ">=": "ge", "==": "eq", "!=": "ne"},
    **{"<": "lt", ">": "gt", " + ": "plus", " - ": "minus", " * ": "times", " / ": "over"},
}
_OPERATOR = re.compile("|".join(map(re.escape, _WORDS)))
# Readers take these for numbers, or for the words of the formats.
_RESERVED = re.compile(
    r"[\d.(),]|inf|nan|e\d|(?:e|s\.?t\.?|subject|such|to|that|bounds?|free|end|obj|sos[12]?|bin"
    r"|binary|binaries|gen|generals?|integers?|semis?|(?:min|max)(?:imi[sz]e|imum)?|name|objsense"
    r"|rows|columns|rhs|rhs_v|ranges?|endata|marker|[qc]section|q(?:c?matrix|uadobj))$",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Programme:
    """Optimise ``cost @ x + offset``, with bounds on x and on ``matrix @ x``."""

    columns: Sequence[str]
    lower: FloatArray
    upper: FloatArray
    integer: BoolArray
    rows: Sequence[str]
    matrix: csr_array
    row_lower: FloatArray
    row_upper: FloatArray
    cost: FloatArray
    offset: float
    maximize: bool

    def in_highs(self, named: bool = False) -> highspy.Highs:
        """A silent HiGHS that holds the programme."""
        lp, columns = highspy.HighsLp(), self.matrix.tocsc()
        lp.num_row_, lp.num_col_ = columns.shape
        lp.col_cost_, lp.offset_ = self.cost, self.offset
        lp.sense_ = highspy.ObjSense.kMaximize if self.maximize else highspy.ObjSense.kMinimize
        lp.col_lower_, lp.col_upper_ = self.lower, self.upper
        lp.row_lower_, lp.row_upper_ = self.row_lower, self.row_upper
        lp.a_matrix_.start_, lp.a_matrix_.index_ = columns.indptr, columns.indices
        lp.a_matrix_.value_ = columns.data
        if self.integer.any():
            lp.integrality_ = [highspy.HighsVarType(int(whole)) for whole in self.integer]
        if named:
            lp.col_names_, lp.row_names_ = file_names(self.columns), file_names(self.rows)
        model = highspy.Highs()
        model.setOptionValue("output_flag", False)
        model.setOptionValue("small_matrix_value", 1e-12)
        if model.passModel(lp) == highspy.HighsStatus.kError:
            raise InputError("HiGHS cannot hold this model: some number is NaN, or beyond 1e15.")
        return model

    def save(self, path: FilePath) -> None:
        """Write an LP or MPS file, by the suffix."""
        model = self.in_highs(named=True)
        save_through(path, lambda draft: model.writeModel(draft) != highspy.HighsStatus.kError)


def save_through(path: FilePath, write: Callable[[str], bool]) -> None:
    """Save whole what a solver writes to a file of the same suffix, if it reports success."""
    with TemporaryDirectory() as folder, whole_file(path, "wb") as file:
        if not write(str(draft := Path(folder, "model" + format_suffix(path)))):
            raise OSError("the solver failed to write it")
        with draft.open("rb") as written:
            shutil.copyfileobj(written, file)


def export_format(path: object, suffixes: Sequence[str]) -> str:
    """The suffix of a file to write, which must be one of these."""
    if not isinstance(path, str | PathLike):
        raise InputError(f"Expected the path of a file to write, got {type(path).__name__}.")
    if (suffix := format_suffix(path)) not in suffixes:
        raise InputError(f"{path}: the suffix tells the format. Use one of {listing(suffixes)}.")
    return suffix


def file_names(names: Iterable[str]) -> list[str]:
    """Distinct names, as near to these as LP and MPS files allow.

    >>> file_names(["miss(ill) <= 0.1", "café au lait", "café-au-lait", "2nd"])
    ['miss(ill)_le_0.1', 'cafe_au_lait', 'cafe_au_lait#2', '_2nd']
    """
    uses: dict[str, int] = {}
    distinct = []
    for name in map(_file_name, names):
        uses[name] = uses.get(name, 0) + 1
        distinct.append(name if uses[name] == 1 else f"{name}#{uses[name]}")
    return distinct


def _file_name(name: str) -> str:
    if not name.isascii():
        letters = (x for x in unicodedata.normalize("NFKD", name) if not unicodedata.combining(x))
        name = "".join(x if x.isascii() else f"u{ord(x):04x}" for x in letters)
    name = _OPERATOR.sub(lambda sign: f" {_WORDS[sign[0]]} ", name)
    name = name.replace("[", "(").replace("]", ")").replace(", ", ",")
    name = "_".join(re.findall(r"[\w(),.]+", re.sub("['\"]", "", name)))[:_LONGEST_NAME]
    return f"_{name}" if not name or _RESERVED.match(name) else name
