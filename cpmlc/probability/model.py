"""A probability for every label set that obeys some rules."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmlc import validation
from cpmlc.errors import CpmlcWarning, InputError, LimitError
from cpmlc.files import documents
from cpmlc.files.text import FilePath
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.columns import Fixed, fixed_cells, named_for
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.rules import RuleSet, RulesLike
from cpmlc.parallel import Partitions, is_lazy
from cpmlc.probability.circuit import Circuit, log_weights
from cpmlc.probability.compilation import compile_circuit
from cpmlc.probability.heads import HeadsLike, checked_heads, head_columns, with_heads
from cpmlc.probability.query import Query
from cpmlc.reporting import Page, Reported, Table, counted, number
from cpmlc.validation import BoolArray, FloatArray, Matrix, Seed

if TYPE_CHECKING:
    from cpmlc.probability.fitting import Trial
    from cpmlc.probability.potentials import Potentials

FORMAT, VERSION = "label model", 1

_CACHED_CIRCUITS = 4


class TopSets(NamedTuple):
    """Rows × k × labels of sets, best first, and rows × k of their probabilities."""

    sets: BoolArray
    probabilities: FloatArray


class LabelModel(Reported):
    """Exact probabilities of labels and label sets, given a classifier's scores and some rules.

    Until it is fitted, the labels are independent, with the scores as their probabilities, and
    are conditioned on the rules. The rules are compiled once, into a decision-DNNF.

    Every method takes rows × labels of ``scores`` in any form that `repair` takes, and answers in
    the order of their columns. A missing score is no evidence either way. With ``logits=True``
    the scores are logits. ``fixed`` marks the cells that are known to be as their scores say, as
    in `repair`; a row in which those break the rules gets NaN or empty sets, and a warning.

    Parameters
    ----------
    rules
        A `RuleSet`, text in the rule language, or None.
    labels
        The names of an array's columns, or the columns of a DataFrame that are labels.
    heads
        A list of labels for each softmax. Exactly one of them is on, and their scores are the
        probabilities of that choice.
    derive
        Allow labels that have no column. A set is valid if some values of those make it so.

    Attributes
    ----------
    broken_rows
        How many of the fitting rows' true sets break the rules.
    trials
        The parts that `fit` tried, with their held-out log-losses.

    Raises
    ------
    LimitError
        If the rules are too wide to compile.
    InfeasibleError
        If no label set obeys the rules.

    Examples
    --------
    >>> model = LabelModel("dog -> animal", labels=["dog", "animal"])
    >>> model.marginals([[0.5, 0.5]]).round(3).tolist()
    [[0.333, 0.667]]
    >>> sets, probabilities = model.top_k([[0.9, 0.4]], k=2)
    >>> sets.tolist(), probabilities.round(3).tolist()
    ([[[True, True], [False, False]]], [[0.783, 0.13]])
    """

    def __init__(
        self,
        rules: RulesLike | None = None,
        labels: Iterable[Hashable] | None = None,
        heads: HeadsLike = None,
        *,
        derive: bool = False,
    ) -> None:
        self.heads = checked_heads(heads)
        self.rules = with_heads(() if rules is None else rules, self.heads)
        self.labels = None if labels is None else validation.distinct_names(labels)
        self.derive = derive
        self.broken_rows = 0
        self.trials: tuple[Trial, ...] = ()
        self._potentials: Potentials | None = None
        self._circuits: dict[tuple[str, ...], Circuit] = {}
        if self.labels is not None:
            self._circuit(self.labels)
        elif len(self.rules):
            self._refuse_if_too_wide()

    @property
    def is_fitted(self) -> bool:
        """Whether `fit` has been called."""
        return self._potentials is not None

    @property
    def valid_sets(self) -> int:
        """The number of label sets that obey the rules; without ``labels``, of those they name."""
        if self.labels is None and self.rules.patterns:
            raise InputError("The rules have patterns, so counting needs LabelModel's labels.")
        return self._circuit(self.labels or self.rules.labels).count()

    def fit(
        self,
        scores: Matrix,
        y: Matrix,
        *,
        logits: bool = False,
        sample_weight: ArrayLike | None = None,
        random_state: Seed = 0,
    ) -> Self:
        """Learn from true label sets, by penalised maximum likelihood under the rules.

        Each label is calibrated. Cross-validation then decides whether to add the other labels'
        scores, and weights for set sizes, pairs of labels and frequent sets; print the model to
        see how. Use rows that the classifier was not trained on.

        Warns
        -----
        CpmlcWarning
            If true sets break the rules, which are then fitted as the nearest valid sets; or if
            the rules make the held-out probabilities clearly worse.
        """
        from cpmlc.probability import fitting

        validation.warn_if_reordered(scores, y=y, sample_weight=sample_weight)
        query = self._query(scores, None, logits, validation.column_names(y))
        if not len(truth := query.label_sets(y, "y")):
            raise InputError("There are no rows to fit.")
        shares = validation.row_weights(sample_weight, len(truth))
        counts = np.ones(len(truth)) if shares is None else shares / (shares @ shares)
        rows = np.flatnonzero(counts)
        circuit = self._compile(query.bound) if self.is_fitted else query.circuit
        data = query.scores(slice(None))[rows], truth[rows], counts[rows]
        found = fitting.fit(query.bound, circuit, query.heads, *data, validation.seed(random_state))
        self.labels, self._circuits = query.labels, {query.labels: found.circuit}
        self._potentials, self.trials = found.potentials, found.trials
        self.broken_rows = found.broken_rows
        if found.broken_rows:
            warnings.warn(self._broken_text(), CpmlcWarning, stacklevel=2)
        if found.clearly_worse:
            warnings.warn(
                "On held-out rows, these rules make the labels' probabilities worse than "
                "calibrating each label alone. Drop the rules that true sets break.",
                CpmlcWarning,
                stacklevel=2,
            )
        return self

    def marginals(self, scores: Matrix, *, fixed: Fixed = None, logits: bool = False) -> Any:
        """Rows × labels: each label's probability, in the container of the scores.

        A Dask array or DataFrame gives a lazy one.
        """
        if is_lazy(scores):
            return self._lazy_marginals(scores, fixed, logits)
        query = self._query(scores, fixed, logits)
        marginals = np.empty((len(query), len(query.labels)))

        def fill(rows: slice) -> None:
            marginals[rows] = query.as_given(query.marginals(rows))

        query.each_chunk(fill)
        query.warn_of(np.isnan(marginals[:, 0]))
        return query.table.like_source(marginals)

    def top_k(
        self, scores: Matrix, k: int = 1, *, fixed: Fixed = None, logits: bool = False
    ) -> TopSets:
        """Each row's k most probable sets, best first, and their probabilities.

        Where fewer than k sets are valid, the rest are empty and have probability 0.
        """
        query = self._query(scores, fixed, logits)
        sets = query.room_for_sets(k := validation.count(k, "k"), "k")
        probabilities, totals = np.empty((len(query), k)), np.empty(len(query))

        def fill(rows: slice) -> None:
            weighed = query.logits(rows)
            models, logs = query.circuit.top_k(weighed, k)
            sets[rows], totals[rows] = query.as_given(models), query.circuit.marginals(weighed)[1]
            probabilities[rows] = np.exp(_given(logs, totals[rows, None]))

        query.each_chunk(fill, k)
        query.warn_of(totals == -np.inf)
        return TopSets(sets, np.nan_to_num(probabilities))

    def log_probability(
        self, scores: Matrix, sets: Matrix, *, fixed: Fixed = None, logits: bool = False
    ) -> FloatArray:
        """For each row, the natural logarithm of its set's probability: -inf if that is invalid."""
        validation.warn_if_reordered(scores, sets=sets)
        query = self._query(scores, fixed, logits)
        chosen = query.label_sets(sets, "sets")
        logs = np.empty(len(query))

        def fill(rows: slice) -> None:
            weighed, on = query.logits(rows), chosen[rows]
            totals = query.circuit.marginals(weighed)[1]
            weights = log_weights(weighed[:, : on.shape[1]])
            own = np.where(on, weights[:, 1::2], weights[:, 0::2]).sum(axis=1)
            # With every label fixed, what is left is the weight of the set's terms, or nothing.
            weighed[:, : on.shape[1]] = np.where(on, np.inf, -np.inf)
            logs[rows] = _given(own + query.circuit.marginals(weighed)[1], totals)

        query.each_chunk(fill)
        query.warn_of(np.isnan(logs))
        return logs

    def sample(
        self,
        scores: Matrix,
        n: int = 1,
        random_state: Seed = None,
        *,
        fixed: Fixed = None,
        logits: bool = False,
    ) -> BoolArray:
        """Rows × n × labels: independent draws of each row's set."""
        query = self._query(scores, fixed, logits)
        sets = query.room_for_sets(n := validation.count(n, "n"), "n")
        generator = np.random.default_rng(validation.seed(random_state))
        totals = np.zeros(len(query))
        for rows in query.chunks(n):
            weighed = query.logits(rows)
            sets[rows] = query.as_given(query.circuit.sample(weighed, n, generator))
            if fixed is not None:
                totals[rows] = query.circuit.marginals(weighed)[1]
        query.warn_of(totals == -np.inf)
        return sets

    def save(self, path: FilePath) -> None:
        """Write the rules and all that was fitted, as versioned JSON."""
        rules, potentials = self.rules, self._potentials
        document = {
            "labels": self.labels,
            "heads": self.heads,
            "derive": self.derive,
            "rules": str(rules).splitlines(),
            "column_order": rules.column_order or (),
            "derived": [label for label in rules.labels if label in rules.derived],
            "aliases": rules.aliases,
            "broken_rows": self.broken_rows,
            "trials": [trial._asdict() for trial in self.trials],
            "potentials": potentials and potentials.to_json(),
        }
        documents.save_document(path, FORMAT, VERSION, document)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a model that `save` wrote."""
        return documents.load_document(path, FORMAT, VERSION, cls._from_json)

    @classmethod
    def _from_json(cls, data: Mapping[str, Any]) -> Self:
        parsed = RuleSet.parse("\n".join(data["rules"]))
        rules = RuleSet(parsed, data["column_order"], data["derived"], data["aliases"])
        model = cls(rules, data["labels"], data["heads"], derive=bool(data["derive"]))
        if data["potentials"] is not None:
            from cpmlc.probability.fitting import Trial
            from cpmlc.probability.potentials import Potentials

            model._potentials = Potentials.from_json(data["potentials"], len(data["labels"]))
            model._circuits = {}
            model.broken_rows = int(data["broken_rows"])
            model.trials = tuple(Trial(**trial) for trial in data["trials"])
        return model

    def _page(self) -> Page:
        sizes = [counted(len(self.labels or self.rules.labels), "label")]
        sizes += [counted(len(self.rules), "rule")]
        sizes += [counted(len(self.heads), "head")] * bool(self.heads)
        state = "fitted" if self.is_fitted else "not fitted"
        page: Page = [f"A label model, {state}: {', '.join(sizes)}."]
        if self.trials:
            header = ["part", "kept", "of the labels", "of the set"]
            lines = [
                [part, "yes" if kept else "no", number(label_loss, 4), number(set_loss, 4)]
                for part, label_loss, set_loss, kept in self.trials
            ]
            page.append(Table(header, lines, "Held-out log-loss a row, as parts are added:", 2))
        return page + [self._broken_text()] * bool(self.broken_rows)

    def _broken_text(self) -> str:
        return (
            f"The true sets of {counted(self.broken_rows, 'row')} break the rules, and were fitted "
            "as the nearest valid sets."
        )

    def _query(
        self, scores: Matrix, fixed: Fixed, logits: bool, names: Iterable[Hashable] | None = None
    ) -> Query:
        """``names`` serve for columns that nothing else names."""
        table = validation.read_predictions(scores, self.labels, logits, "scores")
        if table.kind not in ("probabilities", "label sets"):
            raise InputError(f"scores must be probabilities or logits; got {table.kind}.")
        if table.names is None and self.rules.column_order is None and (names or not self.rules):
            names = validation.label_names(names or range(table.values.shape[1]))
            table = validation.read_predictions(scores, names, logits, "scores")
        table = named_for(self.rules, table, self.labels)
        columns = validation.distinct_names(table.names or ())
        labels = self.labels or columns
        bound, circuit = self.rules.bind(labels, self.derive), self._circuit(labels)
        mask = fixed_cells(fixed, table, self.rules.bind(columns, self.derive))
        heads = head_columns(self.heads, table.named(labels), bound)
        return Query(table, logits, mask, labels, bound, heads, circuit, self._potentials)

    def _circuit(self, labels: tuple[str, ...]) -> Circuit:
        if (circuit := self._circuits.get(labels)) is None:
            bound = self.rules.bind(labels, self.derive)
            circuit = self._compile(bound, self._potentials)
            # Replaced, not changed in place, so that threads may share a model.
            self._circuits = dict([(labels, circuit), *self._circuits.items()][:_CACHED_CIRCUITS])
        if circuit.is_false:
            require_satisfiable(self.rules.bind(labels, self.derive))
        return circuit

    @staticmethod
    def _compile(bound: BoundRules, potentials: "Potentials | None" = None) -> Circuit:
        try:
            terms = potentials.terms if potentials else ()
            return compile_circuit(bound.encoding, bound.columns, terms)
        except LimitError as error:
            raise LimitError(
                f"{error} Exact probabilities are out of reach. repair still finds each row's most "
                "probable set, and consistent_scores gives scores that obey a hierarchy."
            ) from None

    def _refuse_if_too_wide(self) -> None:
        """The columns are still unknown, so any other fault may vanish once they are given."""
        bound = None
        with suppress(InputError):
            bound = self.rules.bind()
        if bound is not None:
            self._circuits[self.rules.labels] = self._compile(bound)

    def _lazy_marginals(self, scores: Any, fixed: Any, logits: bool) -> Any:
        rows, work = Partitions(scores), partial(_marginals_of_part, self, logits)
        if is_lazy(fixed) or (np.ndim(fixed) == 2 and np.shape(fixed)[0] != 1):
            masks, like = rows.beside(fixed, "fixed"), work(rows.empty, None)
        else:
            masks, like = [fixed] * len(rows.parts), work(rows.empty, fixed)
        return rows.collect(rows.map(work, masks), like)


def _marginals_of_part(model: LabelModel, logits: bool, scores: Matrix, fixed: Fixed) -> Matrix:
    return model.marginals(scores, fixed=fixed, logits=logits)


def _given(logs: FloatArray, totals: FloatArray) -> FloatArray:
    """Logarithms of probabilities, given that the rules hold: NaN where they cannot."""
    return np.minimum(logs - np.where(totals > -np.inf, totals, np.nan), 0)
