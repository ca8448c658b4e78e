"""The repair of rankings, against the CP-SAT models that a user would write."""

from functools import partial
from itertools import combinations

import numpy as np
from ortools.sat.python import cp_model

import cpmlc
from benchmarks.harness import Comparison, road_scores, timed
from benchmarks.rule_sets import counting_rules, names, random_clauses, road_clauses, road_rules
from cpmlc.ranking import make_preferences

_LABELS = 41
_SECONDS_PER_ROW = 5


def nls_against_pairs() -> Comparison:
    """200,000 distinct rows under the ROAD-R rules. Our time includes the rows that are valid."""
    scores, rules, base = road_scores(200_000)[0], road_rules(), _road_model()
    seconds, result = timed(lambda: cpmlc.repair(scores, rules, "nls"), 5)
    broken = np.flatnonzero(result.status == "optimal")
    assert result.counts["valid"] + len(broken) == len(scores)
    sample = broken[:200]
    baseline, costs = timed(lambda: [_by_pairs(*base, row) for row in scores[sample]], 1)
    np.testing.assert_array_equal(result.cost[sample], costs)
    one_thread = timed(lambda: cpmlc.repair(scores, rules, "nls", n_jobs=1))[0]
    return Comparison(
        "`nls`, ROAD-R rules, 200,000 rows, per broken row",
        "CP-SAT with a variable per pair",
        seconds / len(broken),
        baseline / len(sample),
        f"{len(broken):,} broken; {1e6 * one_thread / len(broken):.1f} µs on one thread",
    )


def ps_against_plain_model() -> Comparison:
    """Valid rankings of the ROAD-R labels, seen through flipped preferences."""
    scores, truth = road_scores(100)
    rankings = cpmlc.Rankings.from_scores(truth + scores / 2)
    preferences, rules, base = make_preferences(rankings, 0.05, 0), road_rules(), _road_model()
    broken = preferences[cpmlc.repair(preferences, rules).repaired][:30]
    seconds, result = timed(lambda: cpmlc.repair(broken, rules, "ps", time_limit=_SECONDS_PER_ROW))
    baseline, answers = timed(lambda: [_by_votes(*base, wins) for wins in broken.wins], 1)
    costs, proved = map(np.array, zip(*answers, strict=True))
    np.testing.assert_array_equal(result.cost[proved], costs[proved])
    assert (result.cost <= costs).all()
    unproved = len(broken) - result.counts["optimal"]
    assert unproved <= (~proved).sum()
    return Comparison(
        "`ps`, ROAD-R rules, 5% of preferences flipped, per broken row",
        f"The plain CP-SAT model, {_SECONDS_PER_ROW} s a row at most",
        seconds / len(broken),
        baseline / len(broken),
        f"of {len(broken)} rows, {unproved} unproved against {(~proved).sum()}",
    )


def hard_rankings() -> list[Comparison]:
    """Scores that are pure noise, so that every row is far from valid. Both sides settle ties."""
    rng = np.random.default_rng(0)
    cases = [
        ("nls", "ROAD-R rules", road_rules(), _LABELS),
        ("nls", "8 counts of 12 among 41 labels", counting_rules(_LABELS, 8, 12, rng), _LABELS),
        ("nls", "4.2 random clauses for each of 50 labels", random_clauses(50, 4.2, rng), 50),
        ("ps", "5 counts of 10 among 24 labels", counting_rules(24, 5, 10, rng), 24),
        ("ps", "4.2 random clauses for each of 30 labels", random_clauses(30, 4.2, rng), 30),
    ]
    comparisons = []
    for objective, title, rules, labels in cases:
        rankings = cpmlc.Rankings.from_scores(rng.random((3, labels)), labels=names(labels))
        repair = partial(cpmlc.repair, make_preferences(rankings, 0.05, rng), rules, objective)
        seconds, fast = timed(partial(repair, "auto"), 2)
        baseline, record = timed(partial(repair, "cpsat"), 1)
        np.testing.assert_array_equal(fast.cost, record.cost)
        job = f"`{objective}`, random rankings, {title}, per row"
        comparisons.append(
            Comparison(job, '`solver="cpsat"`', seconds / len(fast), baseline / len(fast))
        )
    return comparisons


def _road_model() -> tuple[cp_model.CpModel, list[cp_model.IntVar]]:
    model = cp_model.CpModel()
    on = [model.new_bool_var("") for _ in range(_LABELS)]
    for clause in road_clauses():
        model.add_bool_or([on[n - 1] if n > 0 else ~on[-n - 1] for n in clause])
    return model, on


def _by_pairs(rules: cp_model.CpModel, on: list[cp_model.IntVar], scores: np.ndarray) -> float:
    """A pair must be swapped if its lower label is relevant and its upper one is not."""
    model, order = rules.clone(), np.argsort(-scores, kind="stable")
    swaps = [~on[label] if scores[label] > 0.5 else on[label] for label in order]
    for upper, lower in combinations(order, 2):
        swaps.append(model.new_bool_var(""))
        model.add_bool_or([on[upper], ~on[lower], swaps[-1]])
    model.minimize(cp_model.LinearExpr.sum(swaps))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1  # Faster than the default on models this small.
    assert solver.solve(model) == cp_model.OPTIMAL
    return solver.objective_value


def _by_votes(
    rules: cp_model.CpModel, on: list[cp_model.IntVar], wins: np.ndarray
) -> tuple[float, bool]:
    """The swaps found in the time allowed, and whether they were proved to be the fewest."""
    model, swaps = rules.clone(), []
    ballots: list[list] = [[] for _ in range(_LABELS + 1)]
    for (a, b), a_wins in zip(combinations(range(_LABELS + 1), 2), wins, strict=True):
        swaps.append(model.new_bool_var(""))
        ballots[a if a_wins else b].append(~swaps[-1])
        ballots[b if a_wins else a].append(swaps[-1])
    *votes, split = map(cp_model.LinearExpr.sum, ballots)
    for relevant, count in zip(on, votes, strict=True):
        model.add(count > split).only_enforce_if(relevant)
        model.add(count <= split).only_enforce_if(~relevant)
    model.minimize(cp_model.LinearExpr.sum(swaps))
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = _SECONDS_PER_ROW
    status = solver.solve(model)
    found = status in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    return solver.objective_value if found else np.inf, status == cp_model.OPTIMAL


JOBS = [nls_against_pairs, ps_against_plain_model, hard_rankings]
