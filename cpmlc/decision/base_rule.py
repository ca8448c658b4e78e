"""What all fitted rules share: random draws, groups, Dask, evaluation and saving."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import fields
from functools import cached_property, partial
from hashlib import sha256
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmlc import validation
from cpmlc.decision import serialization
from cpmlc.decision.modelling.problem_data import Axes, ProblemData
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.quantities import Quantities, Units, columns_of, in_units
from cpmlc.errors import InputError, listing, parameter
from cpmlc.files import documents
from cpmlc.files.text import FilePath
from cpmlc.parallel import Partitions, is_lazy
from cpmlc.reporting import MOST_LINES, Details, Page, Reported, Table, number, shortened
from cpmlc.validation import FloatArray, IntArray, Names, Seed

if TYPE_CHECKING:
    import pandas as pd

    from cpmlc.decision.evaluation.held_out import Evaluation, Outcomes, Tally

# Data simulated from the same seed must not share its random numbers with the rule.
_STREAM = int.from_bytes(b"cpmlc")
_MOST_LINES_FOR_GROUPS = 10


class RowData(NamedTuple):
    """What a caller gives beside the scores, not yet checked."""

    groups: ArrayLike | None = None
    quantities: Quantities | None = None
    keys: ArrayLike | None = None
    random_state: Seed = None
    first_row: int = 0

    def uniforms(self, count: int) -> FloatArray:
        """A number in [0, 1) for each row, from its key or else from its position."""
        state, first_row = self.random_state, self.first_row
        if not isinstance(first_row, Integral) or first_row < 0:
            raise InputError(f"first_row must be a position counted from 0, not {first_row!r}.")
        if isinstance(state, np.random.Generator | np.random.RandomState):
            if self.keys is not None:
                raise InputError("With keys, random_state must be a whole number or None.")
            return state.random(count)
        if state is not None and (not isinstance(state, Integral) or state < 0):
            raise InputError(
                "random_state must be None, a whole number of at least 0 or a numpy Generator, "
                f"not {state!r}."
            )
        if self.keys is not None:
            return _hashed(validation.row_keys(self.keys, count), int(state or 0))
        if state is None:
            return np.random.default_rng().random(count)
        bits = np.random.PCG64(np.random.SeedSequence(int(state), spawn_key=[_STREAM]))
        return np.random.Generator(bits.advance(int(first_row))).random(count)


def _hashed(keys: Sequence[str], seed: int) -> FloatArray:
    """The first 53 bits of SHA-256 of ``seed:key``, which any language can compute."""
    digests = [sha256(f"{seed}:{key}".encode(errors="surrogatepass")).digest() for key in keys]
    return (np.frombuffer(b"".join(digests), ">u8")[::4] >> 11) / 2.0**53


class BaseRule(Reported, ABC):
    """A mixture of deterministic rules, its *components*, one of which each row draws.

    All components are of one family: tables of costs, or thresholds on the scores as they stand.

    Attributes
    ----------
    weights
        The probability of each component.
    cuts
        Components × groups × classes or labels: the least score that each needs, from 0 (always)
        to infinity (never). None for a rule of cost tables.
    groups
        The names of the groups, or None.
    goals
        The objective and the constraints that the rule was made for.
    """

    FORMAT: ClassVar[str]

    weights: FloatArray
    cuts: FloatArray | None
    groups: tuple[Hashable, ...] | None
    goals: Specification | None
    priors: tuple[float, ...] | None = None
    quantities: Units | None = None

    @property
    def family(self) -> str:
        """``"costs"`` or ``"thresholds"``."""
        return "costs" if self.cuts is None else "thresholds"

    @property
    def thresholds(self) -> "pd.Series | pd.DataFrame | None":
        """The least score that each class or label needs; infinity means never.

        With groups there is a column for each. A rule that draws at random gives the thresholds
        that it draws most often, and a rule of cost tables gives None.
        """
        import pandas as pd

        if self.cuts is None:
            return None
        cuts, index = self.cuts[self.weights.argmax()], pd.Index(self._subjects, name=self._subject)
        if self.groups is None:
            return pd.Series(cuts[0], index, name="threshold", copy=True)
        return pd.DataFrame(cuts.T, index, pd.Index(self.groups, name="group"), copy=True)

    @cached_property
    def needs_groups(self) -> bool:
        """Whether the groups are treated differently."""
        if self.groups is None or len(self.groups) == 1:
            return False
        if self.cuts is None:
            return self._costs_differ_by_group()
        return bool((self.cuts != self.cuts[:, :1]).any())

    @property
    def needed_quantities(self) -> Units:
        """Those that decisions depend on. Thresholds need theirs only to be evaluated."""
        return self._units if self.cuts is None else {}

    def decide(
        self,
        scores: ArrayLike,
        groups: ArrayLike | None = None,
        random_state: Seed = None,
        *,
        first_row: int = 0,
        keys: ArrayLike | None = None,
        quantities: Quantities | None = None,
    ) -> Any:
        """The decision for each row.

        A `DecisionRule` gives an array with a class, a tuple of classes, ``"reject"`` or an action
        for each row. A `MultilabelRule` gives rows × labels, boolean, in the container of the
        scores, and every row obeys the label rules.

        Parameters
        ----------
        scores, groups, quantities
            As for `distribution`.
        random_state
            Without a seed every call draws afresh, so that serving one row at a time keeps the
            bounds. With one, a row's draw depends only on the seed and the row's position.
        first_row
            The position of the first of these rows, where they are part of a larger input.
        keys
            An id for each row, compared as text. A row's draw then depends only on its key and
            the seed, by default 0: it is the same in any batch, order, process or machine.
        """
        data = RowData(groups, quantities, keys, random_state, first_row)
        return self._answer(self._decide, scores, data)

    def distribution(
        self,
        scores: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        quantities: Quantities | None = None,
    ) -> Any:
        """Rows × options, or rows × labels: the probability with which each is chosen.

        Parameters
        ----------
        scores
            Rows × classes or labels. A DataFrame's columns are matched by name, and the others are
            left out. Scores of classes are normalised, so cell masses serve too, and one column
            or a vector is the second class's score. A Dask collection gives one back.
        groups
            Each row's group. A rule that treats all groups alike ignores them.
        quantities
            A dict or a DataFrame with each row's number, for each quantity that the problem names.
        """
        return self._answer(self._distribution, scores, RowData(groups, quantities))

    def evaluate(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        confidence: float = 0.95,
        *,
        clusters: ArrayLike | None = None,
        quantities: Quantities | None = None,
    ) -> "Evaluation":
        """The objective and each constraint on labelled rows, with confidence intervals.

        With ``clusters``, an id for each row, the intervals allow for rows that belong together.
        """
        validation.warn_if_reordered(
            scores, y=y, groups=groups, sample_weight=sample_weight, clusters=clusters
        )
        tally = self.tally(confidence, grouped=groups is not None)
        tally.add(
            self.outcomes(
                scores, y, groups, sample_weight, clusters=clusters, quantities=quantities
            )
        )
        return tally.result()

    def tally(self, confidence: float = 0.95, grouped: bool = False) -> "Tally":
        """An evaluation that takes the `outcomes` of a chunk of rows at a time.

        ``grouped`` says whether the rows will come with their groups.
        """
        from cpmlc.decision.evaluation.held_out import Tally

        if self.goals is None:
            raise InputError("This rule does not carry its problem, so nothing can be measured.")
        groups = self.groups if grouped or self.needs_groups else None
        programme_at = partial(self._programme, self.goals, groups)
        return Tally(programme_at, self._axes(groups), confidence, self.priors)

    def outcomes(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        clusters: ArrayLike | None = None,
        quantities: Quantities | None = None,
    ) -> "Outcomes":
        """What the rule does with some labelled rows, which need not have every class or group."""
        from cpmlc.decision.evaluation.held_out import Outcomes

        if y is None:
            raise InputError("A rule is evaluated against the truth: pass y with the scores.")
        chances, truth = self._chances_and_truth(scores, y, RowData(groups, quantities))
        codes = self._codes(groups, len(truth), always=True)
        columns = columns_of(quantities, self._units)
        amounts = in_units(columns, dict.fromkeys(columns, 1.0), len(truth))
        return Outcomes.of(chances, truth, codes, sample_weight, clusters)._replace(amounts=amounts)

    def details(self) -> Details:
        """The printed rule, with every group, class and label."""
        return Details(self._summary() + self._cost_page())

    def save(self, path: FilePath) -> None:
        """Write the rule as JSON, with all that it needs to decide."""
        documents.save_document(path, self.FORMAT, serialization.VERSION, self.to_json())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a file that `save` or `Solution.save` wrote."""
        return documents.load_document(path, cls.FORMAT, serialization.VERSION, cls.from_json)

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """The rule as plain data."""

    @classmethod
    @abstractmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """The rule that `to_json` described."""

    def __getstate__(self) -> dict[str, object]:
        """The fields alone: what is cached from them is made again."""
        names = {field.name for field in fields(self)}  # type: ignore[arg-type]
        return {name: value for name, value in vars(self).items() if name in names}

    def __setstate__(self, state: Mapping[str, object]) -> None:
        names = {field.name for field in fields(self)}  # type: ignore[arg-type]
        vars(self).update({name: value for name, value in state.items() if name in names})

    _subject: ClassVar[str]

    @property
    @abstractmethod
    def _subjects(self) -> Sequence[Hashable]:
        """The classes or labels, in the order of the columns of scores."""

    @abstractmethod
    def _costs_differ_by_group(self) -> bool:
        """`needs_groups`, for cost tables over several groups."""

    @abstractmethod
    def _decide(self, scores: ArrayLike, data: RowData) -> Any:
        """`decide` for rows in memory."""

    @abstractmethod
    def _distribution(self, scores: ArrayLike, data: RowData) -> Any:
        """`distribution` for rows in memory."""

    @abstractmethod
    def _chances_and_truth(
        self, scores: ArrayLike, y: ArrayLike, data: RowData
    ) -> tuple[FloatArray, IntArray]:
        """The first two fields of `Outcomes`."""

    @abstractmethod
    def _axes(self, groups: Sequence[Hashable] | None) -> Axes:
        """The names along the table of masses."""

    @abstractmethod
    def _programme(
        self, goals: Specification, groups: Sequence[Hashable] | None, marginals: FloatArray
    ) -> ProblemData:
        """The problem, given the masses of blocks × classes."""

    @abstractmethod
    def _summary(self) -> Page:
        """How the rule decides, in words or as thresholds."""

    def _cost_page(self) -> Page:
        """The numbers of a rule of cost tables, where the summary does not have them."""
        return []

    def _page(self) -> Page:
        most_lines = _MOST_LINES_FOR_GROUPS if self.needs_groups else MOST_LINES
        return shortened(self._summary() + self._cost_page(), most_lines)

    def _codes(self, groups: ArrayLike | None, rows: int, always: bool = False) -> IntArray | None:
        """Each row's position among the groups; None where the rule has no use for it."""
        if groups is None and self.needs_groups:
            raise InputError(
                f"This rule depends on each row's group ({listing(self.groups or ())}): pass "
                + parameter("groups")
                + "."
            )
        if groups is None or self.groups is None or not (always or self.needs_groups):
            return None
        return validation.positions(validation.row_groups(groups, rows), self._groups, "groups")

    @cached_property
    def _groups(self) -> Names:
        return Names(self.groups or (), "group")

    def _shown_groups(self) -> list[tuple[int, list[str]]]:
        """The groups that a report must tell apart, each with its cell of a table's line."""
        if not self.needs_groups:
            return [(0, [])]
        return [(position, [str(name)]) for position, name in enumerate(self.groups or ())]

    def _table(self, header: Sequence[str], lines: Iterable[Sequence[str]], title: str) -> Page:
        """A table whose lines start as `_shown_groups` says."""
        header = ["group"] * self.needs_groups + list(header)
        return [Table(header, lines, title, left=1 + self.needs_groups)]

    def _threshold_page(self, cuts: FloatArray) -> Page:
        alike = cuts.shape[2] > 2 and (cuts == cuts[:, :, :1]).all()
        subjects = ["each"] if alike else self._subjects
        lines = (
            [*name, str(subject), _drawn_text(own, self.weights)]
            for group, name in self._shown_groups()
            for subject, own in zip(subjects, cuts[:, group].T, strict=False)
        )
        return self._table([self._subject, "least score"], lines, "Thresholds")

    @property
    def _units(self) -> Units:
        return self.quantities or {}

    def _answer(
        self, work: Callable[[ArrayLike, RowData], object], scores: ArrayLike, data: RowData
    ) -> Any:
        """Apply a method for rows in memory, part by part where the scores are on Dask."""
        quantities = columns_of(data.quantities, self.needed_quantities)
        columns = [("groups", data.groups), ("keys", data.keys), *quantities.items()]
        if not is_lazy(scores):
            validation.warn_if_reordered(scores, **dict(columns))
            return work(scores, data)
        rows, state = Partitions(scores), data.random_state
        on_part = partial(_on_part, work, list(quantities), data.first_row)
        empty = [None if column is None else np.empty(0) for _, column in columns]
        like, count = on_part(rows.empty, state, 0, *empty), len(rows.parts)
        if data.keys is not None:
            seeds, starts = [state] * count, [0] * count
        elif isinstance(state, Integral):
            seeds, starts = [state] * count, rows.starts
        else:  # Drawn now, so that a part which is computed again gets the same draws.
            seeds, starts = [int(x * 2**53) for x in data.uniforms(count)], [0] * count
        beside = [rows.beside(column, name) for name, column in columns]
        return rows.collect(rows.map(on_part, seeds, starts, *beside), like)


def checked_cuts(cuts: ArrayLike, weights: ArrayLike, shape: tuple[int, int]) -> FloatArray:
    """Components × groups × classes or labels, with 0 for always and infinity for never."""
    array = validation.numbers(cuts, "cuts")
    if array.shape != (expected := (*np.shape(weights), *shape)) or np.isnan(array).any():
        raise InputError(f"cuts must be numbers of the shape {expected}; got {array.shape}.")
    return np.where(array > 1, np.inf, np.maximum(array, 0))


def _on_part(
    work: Callable[[ArrayLike, RowData], object],
    names: Sequence[str],
    first_row: int,
    scores: ArrayLike,
    seed: Seed,
    start: int,
    groups: ArrayLike | None,
    keys: ArrayLike | None,
    *amounts: Any,
) -> object:
    quantities = dict(zip(names, amounts, strict=True))
    return work(scores, RowData(groups, quantities, keys, seed, first_row + start))


def _drawn_text(cuts: FloatArray, weights: FloatArray) -> str:
    """One threshold, or those that are drawn, each with its probability."""
    distinct, places = np.unique(cuts, return_inverse=True)
    texts = [{0: "any", np.inf: "never"}.get(cut) or number(cut) for cut in distinct]
    if len(texts) == 1:
        return texts[0]
    shares = np.bincount(places, weights)
    return " or ".join(f"{x} ({100 * p:.3g}%)" for x, p in zip(texts, shares, strict=True))
