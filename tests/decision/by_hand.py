"""Random decision problems, each stated both in the metric language and as an LP built by hand."""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linprog

from cpmlc import Cells, DecisionProblem

KINDS = ("smooth", "ties", "zeros", "tiny")


def gaussian_masses(resolution):
    """Three overlapping classes on a grid, whose corners have masses below 1e-30."""
    points = np.stack(np.meshgrid(*[np.linspace(-8, 8, resolution)] * 2), axis=-1).reshape(-1, 1, 2)
    variances = np.array([1, 1, 2.2])
    squares = ((points - [[1.2, 2.5], [-1.2, 2.5], [0, 0]]) ** 2).sum(axis=2)
    masses = np.exp(-squares / (2 * variances)) / variances
    return masses / masses.sum()


def random_masses(rng, kind, cells, classes):
    masses = rng.dirichlet(np.full(classes, 0.6), cells)
    if kind == "ties":
        masses = rng.integers(0, 3, (cells, classes)) * rng.integers(1, 4, (cells, 1)).astype(float)
    if kind == "zeros":
        masses *= rng.random((cells, classes)) < 0.6
    if kind == "tiny":
        masses *= 10.0 ** rng.uniform(-15, 0, (cells, rng.choice([1, classes])))
    masses[:2] += 0.05
    return masses / masses.sum()


def random_arrays(seed):
    """Masses, cost, alpha and gamma of a feasible problem in the paper's form."""
    rng = np.random.default_rng(seed)
    cells, classes, options, count = (rng.integers(*n) for n in [(2, 80), (2, 5), (2, 6), (1, 6)])
    masses = random_masses(rng, KINDS[seed % 4], cells, classes)
    cost, *alpha = rng.normal(size=(count + 1, options, classes)) * 10.0 ** rng.integers(-1, 2)
    if seed % 3 == 0:
        cost, *alpha = rng.integers(0, 3, (count + 1, options, classes)).astype(float)
    table = rng.dirichlet(np.full(options, 0.3), cells).T @ masses
    gamma = np.tensordot(alpha, table) + rng.choice([0, 0.01], count)
    return masses, cost, np.array(alpha), gamma


def least(masses, groups, pieces, rows):
    """The least of the largest piece, with no row above zero; None if infeasible.

    Each is a table, groups × options × classes, to be summed against the joint probabilities.
    """
    cells, options = len(masses), pieces[0].shape[1]
    forms = np.array([np.einsum("rij,rj->ri", t[groups], masses).ravel() for t in [*pieces, *rows]])
    above = np.column_stack([1e5 * forms, -1.0 * (np.arange(len(forms)) < len(pieces))])
    partition = np.column_stack([np.kron(np.eye(cells), np.ones(options)), np.zeros(cells)])
    cost, bounds = np.eye(cells * options + 1)[-1], [(0, None)] * (cells * options) + [(None, None)]
    found = linprog(cost, above, np.zeros(len(forms)), partition, np.ones(cells), bounds)
    return found.fun / 1e5 if found.success else None


@dataclass
class Case:
    """A problem on three classes with rejection, in two groups. Terms are (top, bottom) tables."""

    masses: np.ndarray
    groups: np.ndarray
    terms: dict
    objective: tuple = ()
    constraints: list = field(default_factory=list)

    @property
    def cells(self):
        return Cells.from_masses(self.masses, self.groups)

    def texts(self):
        return {
            str(k): f"{term} {sign} {bound!r}"
            for k, (term, sign, bound) in enumerate(self.constraints)
        }

    def problem(self):
        sense, *terms = self.objective
        text = terms[0] if len(terms) == 1 else f"max({', '.join(terms)})"
        return DecisionProblem(range(3), "reject", **{sense: text}, subject_to=self.texts())

    def value(self, term, shares):
        table = np.array(
            [shares[self.groups == g].T @ self.masses[self.groups == g] for g in (0, 1)]
        )
        top, bottom = ((part * table).sum() for part in self.terms[term])
        return top / bottom if bottom else np.nan

    def worst_breach(self, shares):
        """By how much the worst constraint is broken. A ratio of nothing breaks none."""
        excesses = [
            (self.value(term, shares) - bound, sign) for term, sign, bound in self.constraints
        ]
        return np.nanmax([0, *({"<=": x, ">=": -x, "==": abs(x)}[sign] for x, sign in excesses)])

    def least_excess(self, level):
        """The optimum less a level; for a ratio, only its sign is that. None if infeasible."""
        rows = [
            side * (self.terms[term][0] - bound * self.terms[term][1])
            for term, sign, bound in self.constraints
            for side in {"<=": [1], ">=": [-1], "==": [1, -1]}[sign]
        ]
        sense, *terms = self.objective
        sign = 1 if sense == "minimize" else -1
        pieces = [sign * (self.terms[term][0] - level * self.terms[term][1]) for term in terms]
        return least(self.masses, self.groups, pieces, rows)


def terms_of(masses, groups):
    ones = np.ones((2, 4, 3))
    group, option, true = np.indices(ones.shape)
    wrong, accepted = (option != true) & (option < 3), option < 3

    def rate(counted, among):
        return (counted & among) / (among[groups, 0] * masses).sum(), ones

    terms = {
        "error": (1.0 * wrong, ones),
        "reject": (1.0 * ~accepted, ones),
        "error + 0.4 * reject": (wrong + 0.4 * ~accepted, ones),
        "selective_error": (1.0 * wrong, 1.0 * accepted),
    }
    for c in range(3):
        hits, chosen = 1.0 * (option == c) * (true == c), 1.0 * (option == c)
        terms[f"recall({c})"] = rate(option == c, true == c)
        terms[f"miss({c})"] = rate(wrong, true == c)
        terms[f"fpr({c})"] = rate(option == c, true != c)
        terms[f"precision({c})"] = hits, chosen
        terms[f"f1({c})"] = 2 * hits, chosen + (true == c)
        first, second = (rate(option == c, group == g)[0] for g in (0, 1))
        terms[f"rate({c})[0] - rate({c})[1]"] = first - second, ones
    return terms


OBJECTIVES = [
    ("minimize", "error + 0.4 * reject"),
    ("maximize", "recall(0)"),
    ("minimize", "miss(0)", "miss(1)", "reject"),
    ("maximize", "f1(1)"),
    ("maximize", "precision(2)"),
    ("minimize", "selective_error"),
    ("minimize", "reject"),
]


def random_case(seed, feasible=True, shift=0):
    """Bounds come from a rule that meets them, or from another rule for each."""
    rng = np.random.default_rng(seed + shift)
    count = rng.integers(4, 60)
    masses, groups = random_masses(rng, KINDS[seed % 4], count, 3), np.arange(count) % 2
    case = Case(masses, groups, terms_of(masses, groups), OBJECTIVES[seed % len(OBJECTIVES)])
    for k, term in enumerate(rng.choice(list(case.terms), rng.integers(1, 6), replace=False)):
        if k == 0 or not feasible:
            costs = np.vstack([1 - np.eye(3), np.full(3, 0.4)]) + rng.normal(0, 0.3, (4, 3))
            shares = 0.96 * np.eye(4)[(masses @ costs.T).argmin(axis=1)] + 0.01
        usual = ">=" if term.startswith(("recall", "precision", "f1")) else "<="
        sign = "==" if rng.random() < 0.2 else usual
        case.constraints.append((str(term), sign, float(case.value(term, shares))))
    return case
