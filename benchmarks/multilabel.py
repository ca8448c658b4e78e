"""Six recall targets under the ECG rules, three ways: ``python -m benchmarks.multilabel``."""

import numpy as np
import pandas as pd

import cpmlc
from benchmarks.harness import markdown, shared

SIX = ["NORM", "IMI", "ASMI", "LVH", "SR", "AFIB"]
TARGET = 0.9


def read(part: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scores and the true labels of the fitting or the test rows."""
    scores, truth = (
        pd.read_csv(shared(f"cases/ecg_{part}_{kind}.csv.gz"), index_col=0)
        for kind in ("scores", "truth")
    )
    return scores, truth == 1


def tuned_thresholds(scores: pd.DataFrame, truth: pd.DataFrame) -> pd.Series:
    """0.5, or the highest threshold below it at which a label reaches its target."""
    thresholds = pd.Series(0.5, scores.columns)
    for label in SIX:
        positives = np.sort(scores[label][truth[label]])[::-1]
        last = positives[int(np.ceil(TARGET * len(positives))) - 1]
        thresholds[label] = min(0.5, last * (1 - 1e-9))
    return thresholds


def main() -> None:
    """Fit on one set, and print a table for it and for the other."""
    rules, fit = cpmlc.RuleSet.read(shared("cases/ecg.rules")), read("fit")
    thresholds = tuned_thresholds(*fit)
    problem = cpmlc.MultilabelProblem(rules, subject_to=[f"recall({x}) >= {TARGET}" for x in SIX])
    rule = problem.solve(*fit).rule
    lines = []
    for part in ("fit", "test"):
        scores, truth = read(part)
        repaired = cpmlc.repair(scores, rules, threshold=thresholds).relevant
        methods = {"Thresholds": [scores > thresholds] * 2, "Thresholds, repair": [repaired] * 2}
        methods["Joint"] = [rule.distribution(scores), rule.decide(scores, random_state=0)]
        for name, (chances, sets) in methods.items():
            recalls = ((chances * truth).sum() / truth.sum())[SIX]
            errors = (chances.astype(float) - truth).abs().sum(axis=1).mean()
            broken = cpmlc.check_labels(sets, rules).broken.mean()
            cells = [f"{x:.3f}" if x >= TARGET - 1e-9 else f"**{x:.3f}**" for x in recalls]
            lines.append(
                [f"{part} ({len(scores):,})", name, f"{broken:.1%}", *cells, f"{errors:.3f}"]
            )
    print(markdown(["Rows", "Method", "Break a rule", *SIX, "Wrong labels a row"], lines))


if __name__ == "__main__":
    main()
