"""Marginals under real rule sets, beside PySDD."""

from functools import partial

import numpy as np

import cpmlc
from benchmarks.harness import Comparison, timed
from benchmarks.rule_sets import PUBLIC

_CELLS, _SDD_ROWS = 4_000_000, 200


def marginals() -> list[Comparison]:
    """Seconds a row. Each side compiles the rules once, before its rows are timed."""
    from benchmarks.sdd import Sdd

    found = []
    for name, read in PUBLIC.items():
        labels = len((rules := read()).labels)
        scores = np.random.default_rng(0).beta(0.5, 2, (_CELLS // labels, labels))
        compiling, model = timed(partial(cpmlc.LabelModel, rules, rules.labels), 1)
        their_compiling, sdd = timed(partial(Sdd, rules), 1)
        seconds, ours = timed(partial(model.marginals, scores), 5)
        baseline, theirs = timed(partial(sdd.marginals, scores[:_SDD_ROWS]))
        np.testing.assert_allclose(ours[:_SDD_ROWS], theirs, rtol=0, atol=1e-9)
        job = f"Marginals, {name}, {labels} labels, per row"
        note = f"compiled in {compiling:.2f} s against {their_compiling:.1f} s"
        found.append(Comparison(job, "PySDD", seconds / len(scores), baseline / _SDD_ROWS, note))
    return found


JOBS = [marginals]
