"""The population that a problem is solved on, as a finite set of cells."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import isqrt
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmlc import validation
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.terms import Vocabulary
from cpmlc.decision.modelling.weighted import TERM_WORDS, class_vocabulary
from cpmlc.decision.quantities import (
    Quantities,
    Units,
    checked_values,
    columns_of,
    in_units,
    unit_of,
    widened,
)
from cpmlc.errors import InputError, listing, parameter
from cpmlc.parallel import Answer, in_threads, is_lazy
from cpmlc.validation import FloatArray, IntArray, Names, Priors

if TYPE_CHECKING:
    from cpmlc.decision.densities.discretisation import Discretisation
    from cpmlc.decision.distributed import Chunks

_CHUNK_CELLS = 1 << 17


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Rows of scores, and what is known of each. Both kinds of problem keep their rows in this.

    Attributes
    ----------
    scores
        Rows × classes, normalised, or rows × labels of probabilities.
    truth
        Rows × slots: the position of the true class. A row has one slot, or one for each label.
        None where the scores are taken as they stand.
    groups, group_names
        Each row's group, as a position among the names; None without groups.
    weights
        The rows' weights, which sum to one; None where they are equal.
    clusters
        Each row's cluster, numbered from 0; None where every row was drawn by itself.
    priors
        The stated shares of the classes, which the weights give them.
    amounts, quantities
        Rows × quantities, each in its unit, and those units by name; None without quantities.
    """

    scores: FloatArray
    truth: IntArray | None
    groups: IntArray | None
    group_names: tuple[Hashable, ...] | None
    weights: FloatArray | None
    clusters: IntArray | None = field(default=None, kw_only=True)
    priors: tuple[float, ...] | None = field(default=None, kw_only=True)
    amounts: FloatArray | None = field(default=None, kw_only=True)
    quantities: Units | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def group_count(self) -> int:
        """The number of groups. Rows without groups are all in one."""
        return len(self.group_names or [None])

    @cached_property
    def codes(self) -> IntArray:
        """Each row's group, which is 0 without groups."""
        return np.zeros(len(self), np.intp) if self.groups is None else self.groups

    @cached_property
    def shares(self) -> FloatArray:
        """Each row's share of all rows."""
        return np.full(len(self), 1 / len(self)) if self.weights is None else self.weights

    @cached_property
    def units(self) -> IntArray:
        """What each row was drawn with, numbered from 0: its cluster, or else itself."""
        return np.arange(len(self)) if self.clusters is None else self.clusters

    @property
    def unit_count(self) -> int:
        """The number of independent draws."""
        return int(self.units.max()) + 1

    def shuffled(self, generator: np.random.Generator) -> IntArray:
        """For each row, the place of its unit in a random order. Every split cuts this order."""
        return generator.permutation(self.unit_count)[self.units]

    def take(self, rows: IntArray) -> Self:
        """Some of the rows, with the same names of groups and the same priors."""
        weights = None if self.weights is None else self.weights[rows]
        if self.priors is not None and self.truth is not None:
            weights = _under_priors(self.priors, self.truth[rows, 0], weights)
        return replace(
            self,
            scores=self.scores[rows],
            truth=None if self.truth is None else self.truth[rows],
            groups=None if self.groups is None else self.groups[rows],
            weights=None if weights is None else weights / weights.sum(),
            clusters=None if self.clusters is None else _numbered(self.clusters[rows]),
            amounts=None if self.amounts is None else self.amounts[rows],
        )


class _Masses:
    """`Cells.masses`. Labelled rows seldom need theirs: None stands for their weighted scores."""

    def __get__(self, cells: "Cells | None", owner: type) -> Any:
        if cells is None:
            raise AttributeError("masses")  # The field has no default.
        if (masses := vars(cells)["masses"]) is not None or cells.scores is None:
            return masses
        return cells.scores * (1 / len(cells) if cells.weights is None else cells.weights[:, None])

    def __set__(self, cells: "Cells", masses: Any) -> None:
        vars(cells)["masses"] = masses


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """Cases that a rule can tell apart, with the probability of each class in each.

    Build them with `from_scores`, `from_masses` or `from_densities`. Cells built from a Dask
    array or DataFrame stay on the workers.

    Attributes
    ----------
    masses
        Cells × classes: joint probabilities, which sum to one.
    groups, group_names
        Each cell's group, as a position among the sorted names; None without groups.
    columns
        The names of the columns, where they had any.
    y, scores
        The true class of each row and its normalised scores, where ``y`` was given.
    weights
        Each row's share of the sample; None where all are equal.
    truth
        ``y`` as positions among the classes, once the cells are `arranged`.
    discretisation
        How densities were cut into these cells.
    clusters
        Each row's cluster, numbered from 0; None where no two rows share one.
    priors
        The stated shares of the classes: a dict by class, once the cells are `arranged`.
    quantities
        For each name, a number for each row.
    units
        The quantities for which ``masses`` has more columns, once the cells are `weighted`.
    """

    masses: _Masses = _Masses()
    groups: np.ndarray | None = None
    group_names: tuple[Hashable, ...] | None = None
    columns: tuple[Hashable, ...] | None = None
    y: np.ndarray | None = None
    scores: np.ndarray | None = None
    weights: np.ndarray | None = None
    truth: np.ndarray | None = None
    discretisation: "Discretisation | None" = None
    clusters: IntArray | None = field(default=None, kw_only=True)
    priors: Priors | None = field(default=None, kw_only=True)
    quantities: Mapping[str, FloatArray] | None = field(default=None, kw_only=True)
    units: Units | None = field(default=None, kw_only=True)

    @classmethod
    def from_masses(cls, masses: ArrayLike, groups: ArrayLike | None = None) -> "Cells":
        """Cells from a table of joint probabilities or counts.

        Parameters
        ----------
        masses
            Cells × classes, normalised here to sum to one. A DataFrame's columns are matched
            to the classes by name.
        groups
            Each cell's group.
        """
        if is_lazy(masses):
            return _distributed(masses, groups, None, scored=False)
        matrix = mass_matrix(masses := validation.framed(masses, "masses"))
        validation.warn_if_reordered(masses, groups=groups)
        codes, names = validation.coded_groups(groups, len(matrix))
        return cls(
            validation.shares_of(matrix, "masses"), codes, names, validation.column_names(masses)
        )

    @classmethod
    def from_scores(
        cls,
        scores: ArrayLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        priors: Priors | None = None,
        clusters: ArrayLike | None = None,
        quantities: Quantities | None = None,
    ) -> "Cells":
        """Cells from a classifier's scores, one for each row.

        Parameters
        ----------
        scores
            Rows × classes; each row is normalised. One column or a vector is the second
            class's score. A DataFrame's columns are matched to the classes by name.
        y
            The true classes. With them, the objective and the constraints are measured on the
            truth; without them, the scores are trusted as they stand.
        groups
            Each row's group.
        sample_weight
            How much each row counts.
        priors
            With ``y``: the shares of the classes where the rule will be used, as a dict by class
            or a list in class order. Every term is measured under them.
        clusters
            With ``y``: an id for each row, such as its patient. Rows of one cluster stay together
            in every split, and a guarantee counts clusters as the independent draws.
        quantities
            A dict or a DataFrame with a number for each row under each name, such as ``amount``.
            The name may then multiply a term: ``amount * P(decide=fine, true=fraud)``.
        """
        for name, given in {"priors": priors, "clusters": clusters}.items():
            if y is None and given is not None:
                raise InputError(
                    parameter(name)
                    + " is for rows whose truth is known: pass "
                    + parameter("y")
                    + "."
                )
        if is_lazy(scores):
            if y is not None or quantities is not None:
                raise InputError(
                    "With y or quantities, the rows must be in memory. Compute them, or a sample."
                )
            return _distributed(scores, groups, sample_weight, scored=True)
        rows = score_rows(scores := validation.framed(scores))
        validation.warn_if_reordered(
            scores, y=y, groups=groups, sample_weight=sample_weight, clusters=clusters
        )
        weights = validation.row_weights(sample_weight, len(rows))
        codes, names = validation.coded_groups(groups, len(rows))
        shares = 1 / len(rows) if weights is None else weights[:, None]
        return cls(
            np.multiply(rows, shares, out=rows) if y is None else None,
            codes,
            names,
            validation.column_names(scores),
            y=None if y is None else validation.per_row(y, len(rows), "y").copy(),
            scores=None if y is None else rows,
            weights=weights,
            clusters=validation.coded_clusters(clusters, len(rows)),
            priors=priors,
            quantities=_checked_quantities(quantities, scores, len(rows)),
        )

    @classmethod
    def from_densities(
        cls,
        densities: Sequence[object] | Mapping[Hashable, object],
        priors: Priors | None = None,
        resolution: int | None = None,
        bounds: ArrayLike | None = None,
    ) -> "Cells":
        """Cells from the density of each class, with no tail mass lost.

        Parameters
        ----------
        densities
            A list in class order, or a dict by class, of scipy.stats distributions, Gaussian
            mixtures, kernel estimates or callables.
        priors
            The probability of each class; equal by default.
        resolution
            Cells per axis.
        bounds
            The region to cut into cells, where the densities do not say it themselves.
        """
        from cpmlc.decision.densities.discretisation import discretise

        return cls.from_discretisation(discretise(densities, priors, resolution, bounds))

    @classmethod
    def from_discretisation(cls, discretisation: "Discretisation") -> "Cells":
        """The cells of densities that are already cut up."""
        columns = None if discretisation.classes is None else tuple(discretisation.classes)
        masses = np.ascontiguousarray(discretisation.masses)
        return cls(masses, columns=columns, discretisation=discretisation)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        parts = [f"{len(self):,} cells", f"{self._rows.shape[1]} classes"]
        if self.group_names:
            parts.append(f"{len(self.group_names)} groups")
        if self.y is not None:
            parts.append("true classes")
        return f"<Cells: {', '.join(parts)}>"

    @property
    def _rows(self) -> np.ndarray:
        return self.masses if self.scores is None else self.scores

    @property
    def on_workers(self) -> "Chunks | None":
        """The chunks of cells that were built from Dask; None for cells in memory."""
        if not is_lazy(self._rows):
            return None
        from cpmlc.decision.distributed import Chunks

        return Chunks.of(self.masses, self.groups)

    def map_chunks(self, work: Callable[..., Answer], *arguments: object) -> Sequence[Answer]:
        """``work(masses, groups, *arguments)`` on parts of the cells, by threads or by Dask."""
        if (chunks := self.on_workers) is not None:
            return chunks.map(work, *arguments)

        def on_part(start: int) -> Answer:
            part = slice(start, start + _CHUNK_CELLS)
            groups = None if self.groups is None else self.groups[part]
            return work(self.masses[part], groups, *arguments)

        return in_threads(on_part, range(0, len(self), _CHUNK_CELLS))

    def require_local(self, job: str) -> "Cells":
        """These cells, for a job that cannot be done on Dask's workers."""
        if is_lazy(self._rows):
            raise InputError(f"{job} needs the cells in memory. Build them from a computed array.")
        return self

    def class_order(self, classes: Sequence[Hashable]) -> list[int]:
        """The column that holds each class."""
        width, columns = self._rows.shape[1], self.columns or ()
        order = validation.column_order(columns, classes) if len(columns) > 1 else None
        if order is not None and width > len(classes):
            others = [name for position, name in enumerate(columns) if position not in order]
            raise InputError(
                f"These columns are not classes of the problem: {listing(others)}. "
                "Leave them out, or add them to classes."
            )
        if width != len(classes):
            raise validation.width_error(width, classes)
        return (
            [1, 0] if validation.is_first_class(columns, classes) else order or list(range(width))
        )

    def arranged(self, classes: Sequence[Hashable]) -> "Cells":
        """These cells with their columns in class order, and with ``truth`` found from ``y``."""
        if self.columns == tuple(classes) and (self.y is None) == (self.truth is None):
            return self
        order = self.class_order(classes)
        rows, grid = self._rows, self.discretisation
        if order != sorted(order):
            rows = np.take(rows, order, axis=1)
            if grid is not None:
                grid = replace(grid, densities=grid.densities.reordered(order), classes=None)
        if self.y is None:
            return replace(self, masses=rows, columns=tuple(classes), discretisation=grid)
        truth = validation.positions(self.y, Names(classes, "class"), "y")
        cells = replace(self, masses=None, scores=rows, columns=tuple(classes), truth=truth)
        if self.priors is None:
            return cells
        priors = validation.class_priors(self.priors, classes)
        validation.prior_weights(priors, np.bincount(truth, self.weights, len(classes)), classes)
        weights = _under_priors(priors, truth, self.weights)
        named = dict(zip(classes, priors, strict=True))
        return replace(cells, masses=None, weights=weights, priors=named)

    def weighted(self, names: Collection[str]) -> "Cells":
        """Arranged cells whose masses have their columns again for each of these quantities."""
        if not names or self.units:
            return self
        columns = columns_of(self.quantities, names)
        units = {name: unit_of(np.asarray(values)) for name, values in columns.items()}
        masses = widened(self.masses, in_units(columns, units, len(self)))
        return replace(self, masses=masses, units=units)

    @cached_property
    def amounts(self) -> FloatArray | None:
        """Rows × the quantities of `weighted` cells, each in its unit."""
        return in_units(self.quantities or {}, self.units or {}, len(self)) if self.units else None

    @property
    def labelled_rows(self) -> LabelledRows:
        """The rows of arranged cells that have true classes."""
        if self.scores is None or self.truth is None:
            raise InputError("These cells have no true classes: pass y to Cells.from_scores.")
        known = (self.truth[:, None], self.groups, self.group_names, self.weights)
        classes = self.columns or ()
        priors = None if self.priors is None else validation.class_priors(self.priors, classes)
        return LabelledRows(
            self.scores,
            *known,
            clusters=self.clusters,
            priors=priors,
            amounts=self.amounts,
            quantities=self.units,
        )

    def vocabulary(self, options: Options) -> Vocabulary:
        """The metric language on these arranged cells: on their true classes, if they have any."""
        marginals = self.marginals if self.y is None else self.true_marginals
        return class_vocabulary(options, marginals, self.group_names, self.units)

    @cached_property
    def marginals(self) -> np.ndarray:
        """Groups × classes: the total masses. Without groups there is one row."""
        if self.groups is None and not is_lazy(self._rows):
            return _column_sums(self.masses)[None]
        return np.sum(self.map_chunks(_marginals, len(self.group_names or ())), axis=0)

    @cached_property
    def true_masses(self) -> np.ndarray:
        """Rows × classes: each row's whole weight, on its true class."""
        rows = self.labelled_rows
        masses = np.zeros_like(rows.scores)
        masses[np.arange(len(rows)), self.truth] = rows.shares
        return widened(masses, self.amounts)

    @cached_property
    def true_marginals(self) -> np.ndarray:
        """Groups × classes: the totals of `true_masses`."""
        return _marginals(self.true_masses, self.groups, len(self.group_names or ()))

    # The released names.
    margins = property(attrgetter("marginals"))
    true_margins = property(attrgetter("true_marginals"))


def require_cells(cells: Any) -> Cells:
    """The argument, if it is `Cells`."""
    if not isinstance(cells, Cells):
        raise InputError(
            f"cells must be Cells, not {type(cells).__name__}. Build them with Cells.from_scores, "
            "Cells.from_masses or Cells.from_densities."
        )
    return cells


def mass_matrix(masses: Any) -> np.ndarray:
    """Cells × classes, checked."""
    matrix = validation.numbers(masses, "masses")
    if matrix.ndim != 2 or not len(matrix) or matrix.shape[1] < 2:
        raise InputError(
            "masses must have the shape cells × classes, with at least one cell and two "
            f"classes; got the shape {matrix.shape}."
        )
    validation.require_non_negative(matrix, "masses")
    return matrix


def score_rows(scores: Any) -> np.ndarray:
    """Rows × classes, checked and normalised, in a new array."""
    matrix = validation.score_matrix(scores)
    if not matrix.size:
        raise InputError(f"scores is empty: its shape is {matrix.shape}.")
    if not (scored := matrix.any(axis=1)).all():
        raise InputError(
            f"All scores of row {np.argmin(scored)} are 0, so they say nothing about its "
            "class. Drop the row, or give it equal scores."
        )
    return validation.normalised(matrix)


def _checked_quantities(
    quantities: Quantities | None, scores: object, rows: int
) -> dict[str, FloatArray] | None:
    columns = columns_of(quantities)
    for name in columns:
        if not name.isidentifier() or name in TERM_WORDS | {"P", "max", "min", "mean", "abs"}:
            raise InputError(
                f"The quantity {name!r} needs another name: one word that the metric language does "
                "not have, such as 'amount'."
            )
    validation.warn_if_reordered(scores, **columns)
    return {name: checked_values(name, x, rows).copy() for name, x in columns.items()} or None


def _under_priors(
    priors: Sequence[float], truth: IntArray, weights: FloatArray | None
) -> FloatArray:
    """The rows' weights, scaled so that those of each class sum to its prior."""
    own = np.ones(len(truth)) if weights is None else weights
    totals = np.bincount(truth, own)[truth]
    return np.divide(own * np.take(priors, truth), totals, out=np.zeros(len(own)), where=totals > 0)


def _numbered(codes: IntArray) -> IntArray:
    return np.unique(codes, return_inverse=True)[1]


def _distributed(table: Any, groups: Any, weights: Any, scored: bool) -> Cells:
    from cpmlc.decision.distributed import persisted_cells

    read, what = (score_rows, "scores") if scored else (mass_matrix, "masses")
    found = persisted_cells(table, groups, weights, read, what)
    return Cells(*found, validation.column_names(table))


def _marginals(masses: np.ndarray, groups: np.ndarray | None, count: int) -> np.ndarray:
    if groups is None:
        return _column_sums(masses)[None]
    return np.column_stack([np.bincount(groups, column, count) for column in masses.T])


def _column_sums(masses: np.ndarray) -> np.ndarray:
    """Summed as long rows, which is quick and keeps the rounding of millions of cells small."""
    width, folds = masses.shape[1], max(isqrt(len(masses)), 1)
    whole, rest = np.split(masses, [len(masses) - len(masses) % folds])
    partial = whole.reshape(-1, folds * width).sum(axis=0)
    return partial.reshape(folds, width).sum(axis=0) + rest.sum(axis=0)
