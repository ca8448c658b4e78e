"""Random rules, and their meaning by plain Python, for comparison with everything else."""

import itertools
import operator as op
import re

import numpy as np

from cpmlc.logic import formula as f

NAMES = ("a", "b", "c", "d", "e", "f")
RELATIONS = {"<=": op.le, "<": op.lt, ">=": op.ge, ">": op.gt, "==": op.eq}


def random_formula(rng, names=NAMES, depth=3):
    """A formula that may use every form of the language."""
    if depth == 0 or rng.random() < 0.2:
        return f.Label(str(rng.choice(names)))

    def one():
        return random_formula(rng, names, depth - 1)

    def several(least=1):
        return tuple(one() for _ in range(rng.integers(least, 4)))

    def members():
        if (draw := rng.random()) < 0.1:
            return f.ALL
        return tuple(dict.fromkeys(several() + ((pattern(),) if draw < 0.25 else several())))

    def pattern():
        name = str(rng.choice(names))
        return f.Pattern((name[0], "") if rng.random() < 0.5 else ("", name[-1]))

    def weighted():
        pool = [[1, 2, 3, 5], [-3, -1, 0, 1, 2], [0.1, 0.2, 0.3, -1.5]][rng.integers(3)]
        terms = [float(rng.choice(pool)) * entry for entry in members() + several(0)]
        bound = round(float(rng.choice(pool, rng.integers(3)).sum()), 1)
        return f.compared(sum(terms), str(rng.choice(list(RELATIONS))), bound)

    makers = [
        lambda: f.Not(one()),
        lambda: f.And(several(2)),
        lambda: f.Or(several(2)),
        lambda: f.Xor(one(), one()),
        lambda: f.Iff(one(), one()),
        lambda: f.Implies(one(), one()),
        lambda: f.Excludes(several(), members()),
        weighted,
        lambda: f.Count(
            str(rng.choice(["at most", "at least", "exactly"])), int(rng.integers(4)), members()
        ),
    ]
    return makers[rng.integers(len(makers))]()


def family(entry, names):
    """What an entry of a list stands for."""
    if not isinstance(entry, f.Pattern):
        return [entry]
    fits = ".*".join(map(re.escape, entry.pieces))
    return [f.Label(name) for name in names if re.fullmatch(fits, name)]


def holds(formula, row):
    """The truth of a formula, for a mapping from every label to its value."""
    match formula:
        case f.Label(name):
            return bool(row[name])
        case f.Excludes():
            left, right = formula.sides(list(row))
            return not any(holds(x, row) and holds(y, row) for x in left for y in right)
        case f.Count(kind, count, operands):
            total = sum(
                holds(member, row) for member in {m for o in operands for m in family(o, row)}
            )
            return {"at most": total <= count, "at least": total >= count}.get(kind, total == count)
        case f.WeightedSum(terms, relation, bound):
            total = sum(w for w, entry in terms for one in family(entry, row) if holds(one, row))
            return RELATIONS[relation](total, bound)
    parts = [holds(part, row) for part in formula.parts]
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
