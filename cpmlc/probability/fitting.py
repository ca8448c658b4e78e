"""Fit `Potentials` to labelled rows, with no more parts than held-out rows support.

The simplest model calibrates each label alone and conditions on the rules. Forward selection then
offers it one part after another. A part stays if it lowers the cross-validated log-loss of the
labels and of the whole sets together, and leaves that of the labels no worse than calibration
alone does, to within a standard error.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from cpmlc.errors import LimitError
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.encoding import encode
from cpmlc.logic.formula import exactly
from cpmlc.probability.circuit import Circuit
from cpmlc.probability.compilation import Term, compile_circuit
from cpmlc.probability.likelihood import log_losses, most_likely
from cpmlc.probability.ordering import width
from cpmlc.probability.potentials import Forest, Potentials, score_features
from cpmlc.validation import BoolArray, FloatArray, IntArray

ALONE, CONDITIONED = "each label alone", "conditioned on the rules"
SCALED, REFITTED = "one scale under the rules", "fitted under the rules"
OTHERS, SIZES = "other labels' scores", "set sizes"
PAIRS, SEEN = "pairs of labels", "frequent sets"

_FOLDS, _FEWEST_ROWS = 3, 30
# No further fold is fitted once so many rows have been held out.
_ENOUGH_HELD_OUT = 2_000
_MOST_AXES, _LARGEST_SIZE, _MOST_SETS = 32, 8, 100
_MOST_PAIRED_LABELS, _MOST_PAIRS, _PAIR_WIDTH, _PAIR_Z = 200, 200, 4, 2.5
_SIMULATIONS = 4
# What terms may add to the circuit, and to the work of compiling it.
_MOST_FURTHER_NODES, _MOST_STEPS = 12_000, 1_000_000
_SUREST_MARGINAL = 1e-12


class Trial(NamedTuple):
    """The held-out log-losses per row of the model with one more part, and whether it was kept."""

    part: str
    label_loss: float
    set_loss: float
    kept: bool


class Fit(NamedTuple):
    """``clearly_worse`` says that on held-out rows, the rules made the labels' log-loss worse."""

    potentials: Potentials
    circuit: Circuit
    trials: tuple[Trial, ...]
    broken_rows: int
    clearly_worse: bool


@dataclass(frozen=True, eq=False)
class _Rows:
    """Logits and true sets. ``valid`` has the nearest valid set to each true one."""

    scores: FloatArray
    truth: BoolArray
    valid: BoolArray
    counts: FloatArray

    def __getitem__(self, rows: BoolArray) -> "_Rows":
        return _Rows(self.scores[rows], self.truth[rows], self.valid[rows], self.counts[rows])


@dataclass(frozen=True, eq=False)
class _Structure:
    """The rules, their circuit, and that of the heads alone."""

    bound: BoundRules
    circuit: Circuit
    heads: Sequence[IntArray]

    @cached_property
    def unruled(self) -> Circuit:
        names = self.bound.labels[: self.bound.columns]
        choices = [exactly(1, [names[at] for at in head]) for head in self.heads]
        return compile_circuit(encode(choices, names))

    @cached_property
    def implications(self) -> list[tuple[int, int]]:
        """The rules ``child -> parent`` between columns outside the heads."""
        clauses = self.bound.encoding.constraints
        starts = clauses.starts[:-1][(np.diff(clauses.starts) == 2) & (clauses.need == 1)]
        pairs = np.sort(clauses.literals[starts[:, None] + [0, 1]], axis=1) * [-1, 1] - 1
        plain = set(range(self.bound.columns)).difference(*(head.tolist() for head in self.heads))
        return [(child, parent) for child, parent in pairs.tolist() if {child, parent} <= plain]


def fit(
    bound: BoundRules,
    circuit: Circuit,
    heads: Sequence[IntArray],
    scores: FloatArray,
    truth: BoolArray,
    counts: FloatArray,
    seed: int,
) -> Fit:
    """``circuit`` is that of the bound rules, ``scores`` are logits, and ``counts`` average 1."""
    structure, generator = _Structure(bound, circuit, heads), np.random.default_rng(seed)
    rows = _Rows(scores, truth, _nearest_valid(circuit, scores, truth), counts)
    parts, trials, clearly_worse = frozenset[str](), list[Trial](), False
    if len(truth) >= _FEWEST_ROWS:
        parts, trials, clearly_worse = _select(structure, rows, generator)
    potentials, circuit = _Learner(structure, rows, generator).fit(parts)
    broken = int((rows.valid != truth).any(axis=1).sum())
    return Fit(potentials, circuit, tuple(trials), broken, clearly_worse)


def _nearest_valid(circuit: Circuit, scores: FloatArray, truth: BoolArray) -> BoolArray:
    """The fewest changes make a set valid, and the scores choose among those.

    A set that breaks a rule has no likelihood, and dropping its row would bias the other labels.
    """
    valid = truth.copy()
    broken = circuit.marginals(np.where(truth, np.inf, -np.inf))[1] == -np.inf
    hints = np.tanh(np.nan_to_num(scores[broken]) / 10) / truth.shape[1]
    valid[broken] = circuit.top_k(np.where(truth[broken], 2, -2) + hints, 1)[0][:, 0]
    return valid


def _select(
    structure: _Structure, rows: _Rows, generator: np.random.Generator
) -> tuple[frozenset[str], list[Trial], bool]:
    fold = generator.permutation(len(rows.truth)) % _FOLDS
    folds = range(min(_FOLDS, -(-_ENOUGH_HELD_OUT * _FOLDS // len(fold))))
    learners = [_Learner(structure, rows[fold != each], generator) for each in folds]
    held_out = [rows[fold == each] for each in folds]
    counts = np.concatenate([each.counts for each in held_out])

    def losses(parts: frozenset[str] | None) -> FloatArray:
        pairs = zip(learners, held_out, strict=True)
        return np.hstack([learner.losses(parts, each) for learner, each in pairs])

    def excess(found: FloatArray, errors: float) -> float:
        """How much worse than calibration alone the labels' loss is, less some standard errors."""
        mean = np.average(gaps := found[0] - alone[0], weights=counts)
        return max(mean - errors * np.linalg.norm(counts * (gaps - mean)) / counts.sum() - 1e-9, 0)

    def rank(found: FloatArray) -> tuple[float, float]:
        return excess(found, 1), np.average(found.sum(axis=0), weights=counts)

    def trial(part: str, found: FloatArray, kept: bool) -> Trial:
        label_loss, set_loss = np.average(found, 1, counts).tolist()
        return Trial(part, label_loss, set_loss, bool(kept))

    parts, has_rules = frozenset[str](), bool(structure.bound.rules)
    alone, best = losses(None), losses(parts)
    trials = [trial(ALONE, alone, True)] + [trial(CONDITIONED, best, True)] * has_rules
    links = [OTHERS, SIZES, PAIRS, SEEN] * (rows.truth.shape[1] > 1)
    for part in [SCALED, REFITTED] * has_rules + links:
        if not all(learner.can_add(part, parts) for learner in learners):
            continue
        found = losses(parts | {part})
        trials.append(trial(part, found, kept := rank(found) < rank(best)))
        if kept:
            parts, best = parts | {part}, found
    return parts, trials, excess(best, 3) > 0.01 * trials[0].label_loss


class _Learner:
    """Models of one set of rows, which share its calibration and its candidate terms."""

    def __init__(self, structure: _Structure, rows: _Rows, generator: np.random.Generator) -> None:
        self._structure, self._rows, self._generator = structure, rows, generator
        self._labels = rows.truth.shape[1]
        self._simplest = self._calibration()
        calibrated = self._simplest.calibrated(rows.scores)
        self._features = self._simplest.forest.features(calibrated)
        self._compiled = cache(self._compile)
        self._known: dict[frozenset[str], tuple[Potentials, Circuit]] = {
            frozenset(): (self._simplest, structure.circuit)
        }

    def can_add(self, part: str, parts: frozenset[str]) -> bool:
        """Whether a part that consists of terms brings any, in a circuit of modest size."""
        if part in (SCALED, REFITTED, OTHERS):
            return True
        return not set(self._compiled(parts | {part})[0]) <= set(self._compiled(parts)[0])

    def fit(self, parts: frozenset[str]) -> tuple[Potentials, Circuit]:
        """The most likely model with some parts."""
        if parts in self._known:
            return self._known[parts]
        terms, circuit = self._compiled(parts)
        axes = self._axes if OTHERS in parts else self._simplest.axes
        values, calibrated = _values(self._rows.valid, terms), self._features[0]
        own = self._features if self._simplest.forest.levels else self._features[:1]
        # Weights for each label start from those that all share, and are shrunk towards them.
        tied = parts == {SCALED}
        base = self._simplest if tied else self.fit(parts & {SCALED})[0]
        start, counts = base.logits(self._rows.scores), self._rows.counts
        layer = most_likely(circuit, values, counts, start, own, calibrated @ axes, tied)
        own_weights = base.own_weights + np.pad(layer.own, ((0, 2 - len(own)), (0, 0)))
        bias = layer.bias + np.pad(base.bias, (0, len(terms)))
        potentials = replace(base, own_weights=own_weights, terms=terms, bias=bias)
        self._known[parts] = replace(potentials, axes=axes, mixing=layer.shared), circuit
        return self._known[parts]

    def losses(self, parts: frozenset[str] | None, rows: _Rows) -> FloatArray:
        """2 × rows: the log-loss of the labels, and of the set. None stands for no rules at all."""
        if parts is None:
            circuit, terms = self._structure.unruled, tuple[Term, ...]()
            logits = self._simplest.calibrated(rows.scores)
        else:
            potentials, circuit = self.fit(parts)
            logits, terms = potentials.logits(rows.scores), potentials.terms
        marginals, log_totals = circuit.marginals(logits)
        of_labels = marginals[:, : self._labels]
        chances = np.where(rows.truth, of_labels, 1 - of_labels).clip(_SUREST_MARGINAL)
        of_sets = log_losses(logits, _values(rows.valid, terms)) + log_totals
        return np.stack([-np.log(chances).sum(axis=1), of_sets])

    def _calibration(self) -> Potentials:
        """Platt scaling of each label, shrunk towards one scaling of all. Heads stay softmaxes."""
        rows, labels = self._rows, self._labels
        logits, gaps = score_features(rows.scores, np.zeros(labels))
        typical = logits.sum(axis=0) / np.maximum((1 - gaps).sum(axis=0), 1)
        features, truth = score_features(rows.scores, typical), rows.truth.copy()
        for head in self._structure.heads:
            truth[:, head] = rows.valid[:, head]
        own, circuit = features if gaps.any() else features[:1], self._structure.unruled
        weights, bias = np.outer([1.0, 0.0], np.ones(labels)), np.zeros(labels)
        for tied in (True, False):
            start = np.einsum("frl,fl->rl", features, weights) + bias
            layer = most_likely(circuit, truth, rows.counts, start, own, start[:, :0], tied)
            weights[: len(own)] += layer.own
            bias += layer.bias
        return Potentials(
            typical,
            weights,
            bias,
            _forest(self._structure.implications, rows.counts @ rows.valid),
            own_weights=np.outer([0.0, 1.0], np.ones(labels)),
            axes=np.empty((labels, 0)),
            mixing=np.empty((0, labels)),
            terms=(),
            bias=np.zeros(labels),
        )

    @cached_property
    def _axes(self) -> FloatArray:
        """The principal axes of the calibrated logits."""
        calibrated = self._features[0]
        centred = calibrated - calibrated.mean(axis=0)
        return np.linalg.svd(centred, full_matrices=False)[2][:_MOST_AXES].T

    def _compile(self, parts: frozenset[str]) -> tuple[tuple[Term, ...], Circuit]:
        """The terms of some parts and their circuit; fewer of them, if it is too large."""
        bound, circuit = self._structure.bound, self._structure.circuit
        sizes = list(self._sizes()) if SIZES in parts else []
        pairs, seen = self._pairs if PAIRS in parts else [], self._seen if SEEN in parts else []
        for share in (1, 4):
            if not (terms := (*sizes, *pairs[: len(pairs) // share], *seen[: len(seen) // share])):
                break
            try:
                larger = compile_circuit(bound.encoding, bound.columns, terms, _MOST_STEPS)
            except LimitError:
                continue
            if len(larger) <= len(circuit) + _MOST_FURTHER_NODES:
                return terms, larger
        return (), circuit

    def _sizes(self) -> Iterator[Term]:
        """At least k labels are on, for each usual k."""
        sizes, literals = self._rows.valid.sum(axis=1), tuple(range(1, self._labels + 1))
        largest = min(int(np.quantile(sizes, 0.95)) + 1, _LARGEST_SIZE, self._labels)
        return (Term(literals, need) for need in range(1, largest + 1))

    @cached_property
    def _seen(self) -> list[Term]:
        """The set is just this one, for the most frequent of those that came twice or more."""
        sets, times = np.unique(self._rows.valid, axis=0, return_counts=True)
        frequent = [at for at in np.argsort(-times, kind="stable")[:_MOST_SETS] if times[at] > 1]
        literals = np.where(sets[frequent], 1, -1) * np.arange(1, self._labels + 1)
        return [Term(tuple(each), self._labels) for each in literals.tolist()]

    @cached_property
    def _pairs(self) -> list[Term]:
        """Both labels are on, for those whose errors go together more than the rules explain."""
        potentials, circuit = self.fit(
            frozenset([SCALED, REFITTED] if self._structure.bound.rules else [])
        )
        logits, truth = potentials.logits(self._rows.scores), self._rows.valid
        labels = np.sort(np.argsort(-truth.var(axis=0), kind="stable")[:_MOST_PAIRED_LABELS])
        marginals = circuit.marginals(logits)[0][:, labels]
        simulated = circuit.sample(logits, _SIMULATIONS, self._generator)[:, :, labels]
        observed = truth[:, labels] - marginals
        expected = (simulated - marginals[:, None]).reshape(-1, len(labels))
        gap = observed.T @ observed - expected.T @ expected / _SIMULATIONS
        variance = (observed**2).T @ observed**2 + (expected**2).T @ expected**2 / _SIMULATIONS
        z = np.triu(np.abs(gap) / np.sqrt(variance / 2 + 1), 1)
        pairs: list[tuple[int, ...]] = []
        for place in np.argsort(-z, axis=None, kind="stable")[:_MOST_PAIRS]:
            pair = tuple((labels[list(divmod(place, len(labels)))] + 1).tolist())
            if z.flat[place] > _PAIR_Z and width([*pairs, pair]) <= _PAIR_WIDTH:
                pairs.append(pair)
        return [Term(pair, 2) for pair in pairs]


def _forest(implications: Sequence[tuple[int, int]], frequencies: FloatArray) -> Forest:
    """Each label's parent is the rarest label that it implies, unless that would close a cycle."""
    parents = list(range(len(frequencies)))
    for child, parent in sorted(implications, key=lambda edge: frequencies[edge[1]]):
        root = parent
        while parents[root] != root:
            root = parents[root]
        if parents[child] == child != root:
            parents[child] = parent
    return Forest(np.array(parents, np.intp))


def _values(sets: BoolArray, terms: Sequence[Term]) -> BoolArray:
    """Some sets, followed by the values of the terms in them."""
    columns = [
        (sets[:, np.abs(literals) - 1] == (np.array(literals) > 0)).sum(axis=1) >= need
        for literals, need in terms
    ]
    return np.column_stack([sets, *columns])
