"""Rules and targets together, against one repair of the same rows."""

import cpmlc
from benchmarks.harness import Comparison, road_scores, shared, timed


def road_targets() -> Comparison:
    """100,000 rows under the ROAD-R rules: 19 recalls and the mean size, scores trusted."""
    scores, truth = road_scores(100_000)
    labels = [f"y{number}" for number in range(scores.shape[1])]
    rules = cpmlc.RuleSet.read(shared("data/road_r/requirements_dimacs.txt"), labels=labels)
    commonest = truth.sum(axis=0).argsort()[::-1][:19]
    targets = [f"recall({labels[label]}) >= 0.75" for label in commonest] + ["size <= 3.1"]
    problem = cpmlc.MultilabelProblem(rules, subject_to=targets)
    problem.solve(scores[:2_000])
    baseline_seconds, _ = timed(lambda: cpmlc.repair(scores, rules))
    seconds, solution = timed(lambda: problem.solve(scores), repeats=1)
    if solution.status != "optimal":
        raise AssertionError(f"the solve ended as {solution.status}")
    binding = sum(multiplier > 0 for multiplier in solution.multipliers.values())
    return Comparison(
        "`MultilabelProblem`, ROAD-R rules, 100,000 rows, 20 targets",
        "One `repair` of those rows",
        seconds,
        baseline_seconds,
        f"proved optimal; {binding} targets bind",
    )


JOBS = [road_targets]
