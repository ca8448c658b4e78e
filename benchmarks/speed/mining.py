"""Minimal rules found directly, against a library that lists every rule."""

import warnings

import numpy as np

import cpmlc
from benchmarks.harness import Comparison, timed
from benchmarks.mulan import load


def minimal_rules() -> Comparison:
    """tmc2007 at confidence 0.9 and support 0.7. Our time includes the check for contradictions."""
    import fim

    y = load("tmc2007", "train").labels
    count = y.shape[1]
    baskets = np.where(y, np.arange(count), np.arange(count) + count).tolist()
    with warnings.catch_warnings(action="ignore", category=cpmlc.CpmlcWarning):
        seconds, rules = timed(lambda: cpmlc.mine(y, min_support=0.7, min_confidence=0.9))
    # Mode "o" counts the support of body and head together, and zmin=2 bars an empty body.
    baseline_seconds, listed = timed(
        lambda: fim.fpgrowth(baskets, target="r", supp=70, conf=90, zmin=2, report="", mode="o")
    )
    if len(rules) != (expected := _count_minimal(listed)):
        raise AssertionError(f"{len(rules)} minimal rules, but pyfim's list has {expected}")
    return Comparison(
        "Minimal rules of tmc2007 (confidence 0.9, support 0.7)",
        "pyfim (FP-growth) listing the rules",
        seconds,
        baseline_seconds,
        f"{len(rules)} minimal rules of {len(listed):,}",
    )


def _count_minimal(listed: list[tuple]) -> int:
    bodies: dict[int, list[set[int]]] = {}
    for head, body, *_ in sorted(listed, key=lambda rule: len(rule[1])):
        shorter, items = bodies.setdefault(head, []), set(body)
        if not any(map(items.issuperset, shorter)):
            shorter.append(items)
    return sum(map(len, bodies.values()))


JOBS = [minimal_rules]
