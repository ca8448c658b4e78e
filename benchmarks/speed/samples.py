"""Rules fitted to true labels, beside fairlearn."""

from benchmarks.harness import Comparison, timed
from benchmarks.real_scores import (
    accuracy,
    fairlearn_equalised_odds,
    our_equalised_odds,
    two_class_file,
)


def equalised_odds():
    """Fit the rule and apply it to the same rows. fairlearn searches a grid, so it may trail."""
    _, y, _ = rows = two_class_file("income")
    seconds, ours = timed(lambda: our_equalised_odds(*rows), 5)
    baseline_seconds, theirs = timed(lambda: fairlearn_equalised_odds(*rows), 5)
    assert accuracy(ours, y) >= accuracy(theirs, y) - 1e-9
    return Comparison(
        f"Equalised odds on true labels, income, {len(y):,} rows",
        "fairlearn's ThresholdOptimizer",
        seconds,
        baseline_seconds,
        f"accuracy {accuracy(ours, y):.5f} against {accuracy(theirs, y):.5f}",
    )


JOBS = [equalised_odds]
