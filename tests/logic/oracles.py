"""Random rules, and their meaning by plain Python, for comparison with everything else."""

import itertools

import numpy as np

from cpmlc.logic import formula as f

NAMES = ("a", "b", "c", "d", "e", "f")


def random_formula(rng, names=NAMES, depth=3):
    """A formula that may use every form of the language."""
    if depth == 0 or rng.random() < 0.2:
        return f.Label(str(rng.choice(names)))

    def one():
        return random_formula(rng, names, depth - 1)

    def several(least=1):
        return tuple(one() for _ in range(rng.integers(least, 4)))

    def members():
        return f.ALL if rng.random() < 0.15 else tuple(dict.fromkeys(several() + several()))

    makers = [
        lambda: f.Not(one()),
        lambda: f.And(several(2)),
        lambda: f.Or(several(2)),
        lambda: f.Xor(one(), one()),
        lambda: f.Iff(one(), one()),
        lambda: f.Implies(one(), one()),
        lambda: f.Excludes(several(), members()),
        lambda: f.Count(
            str(rng.choice(["at most", "at least", "exactly"])), int(rng.integers(4)), members()
        ),
    ]
    return makers[rng.integers(len(makers))]()


def holds(formula, row):
    """The truth of a formula, for a mapping from every label to its value."""
    parts = [holds(part, row) for part in formula.parts]
    match formula:
        case f.Label(name):
            return bool(row[name])
        case f.Excludes():
            left, right = formula.sides(list(row))
            return not any(holds(x, row) and holds(y, row) for x in left for y in right)
        case f.Count(kind, count, operands):
            total = sum(map(bool, row.values())) if operands == f.ALL else sum(parts)
            return {"at most": total <= count, "at least": total >= count}.get(kind, total == count)
    return {
        f.Not: lambda: not parts[0],
        f.And: lambda: all(parts),
        f.Or: lambda: any(parts),
        f.Xor: lambda: parts[0] != parts[1],
        f.Iff: lambda: parts[0] == parts[1],
        f.Implies: lambda: parts[0] <= parts[1],
    }[type(formula)]()


def all_sets(labels=None):
    """Every label set, as a boolean matrix."""
    return np.array(list(itertools.product([False, True], repeat=labels or len(NAMES))))


def truth_table(rules, names=NAMES):
    """Label sets × rules: where each rule holds."""
    rows = [dict(zip(names, row, strict=True)) for row in all_sets(len(names))]
    table = [[holds(rule.formula, row) for rule in rules] for row in rows]
    return np.array(table, bool).reshape(len(rows), len(rules))
