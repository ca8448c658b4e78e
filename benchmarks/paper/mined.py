"""Tables 4 to 7: rules mined from yeast and tmc2007, and what enforcing them does."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

import cpmlc
from benchmarks.harness import markdown
from benchmarks.mulan import load, predicted_preferences
from cpmlc.logic.associations import MiningSettings, associations, distinct_rows
from cpmlc.ranking import average_precision_loss, error_set_size, margin_loss

LOSSES = {"ErrSetSize": error_set_size, "Margin": margin_loss, "AvgP": average_precision_loss}


class Printed(NamedTuple):
    """A line of the paper. Confidence and support are percentages."""

    confidence: int
    support: int
    rules: int
    minimal: int
    violated: int | None = None
    losses: tuple[float, ...] | None = None


VOTING = {"yeast": (6.4602, 4.3533, 0.2426), "tmc2007": (1.7254, 1.5947, 0.1920)}
PRINTED = {
    "yeast": [
        Printed(100, 60, 65, 8, 28, (6.4602, 4.3533, 0.2426)),
        Printed(100, 40, 735, 11, 102, (6.4558, 4.3511, 0.2425)),
        Printed(100, 20, 11321, 46, 303, (6.4667, 4.3544, 0.2430)),
        Printed(95, 60, 245, 21, 39, (6.4591, 4.3533, 0.2426)),
        Printed(95, 40, 2067, 33, 111, (6.4569, 4.3490, 0.2425)),
        Printed(95, 20, 27042, 99, 341, (6.4667, 4.3479, 0.2429)),
        Printed(90, 60, 305, 31, 40, (6.4591, 4.3533, 0.2426)),
        Printed(90, 40, 2398, 44, 174, (6.4547, 4.3479, 0.2426)),
        Printed(90, 20, 31708, 127),
    ],
    "tmc2007": [
        Printed(100, 60, 8, 1, 2, (1.7254, 1.5947, 0.1920)),
        Printed(100, 50, 2957, 3, 2, (1.7254, 1.5947, 0.1920)),
        Printed(100, 40, 35041, 3, 2, (1.7254, 1.5947, 0.1920)),
        Printed(100, 30, 168882, 3, 2, (1.7254, 1.5947, 0.1920)),
        Printed(100, 20, 466284, 6, 2, (1.7254, 1.5947, 0.1920)),
        Printed(95, 90, 2296, 143, 1157, (1.7375, 1.6062, 0.1967)),
        Printed(95, 80, 52204, 191, 1157, (1.7375, 1.6062, 0.1967)),
        Printed(95, 70, 324442, 198, 1157, (1.7375, 1.6062, 0.1967)),
        Printed(90, 95, 109, 70, 768, (1.7349, 1.6044, 0.1958)),
        Printed(90, 90, 2416, 182, 1926, (1.7409, 1.6094, 0.1978)),
        Printed(90, 85, 15905, 239, 2205, (1.7396, 1.6079, 0.1969)),
        Printed(90, 80, 61652, 273, 2609, (1.7455, 1.6141, 0.1985)),
        Printed(90, 75, 178920, 281, 2609, (1.7455, 1.6141, 0.1985)),
        Printed(90, 70, 415861, 288, 2609, (1.7455, 1.6141, 0.1985)),
    ],
}


def tables() -> Iterator[str]:
    """Each of the four tables in markdown, under its heading."""
    yield f"## Table 4: repair on yeast\n\n{repairs('yeast')}\n\n{yeast_baselines()}"
    yield f"## Table 5: repair on tmc2007\n\n{repairs('tmc2007')}"
    yield f"## Table 6: rules of yeast\n\n{counts('yeast')}"
    yield f"## Table 7: rules of tmc2007\n\n{counts('tmc2007')}"


def minimal_rules(name: str, line: Printed) -> cpmlc.RuleSet:
    """The rule set of a line. As in the paper, rules that rule a label out stay in."""
    with warnings.catch_warnings(action="ignore", category=cpmlc.CpmlcWarning):
        return cpmlc.mine(load(name, "train").labels, line.support / 100, line.confidence / 100)


def repairs(name: str) -> str:
    """The losses on the test rows after each repair, and how many rows were proved optimal."""
    preferences = predicted_preferences(name)
    voting = _losses(name, preferences.rankings)
    rows = [["voting", "", "", "", _joined(VOTING[name]), voting, voting, ""]]
    for line in PRINTED[name]:
        rules = minimal_rules(name, line)
        nls, ps = (cpmlc.repair(preferences, rules, objective) for objective in ("nls", "ps"))
        violated = len(nls) - nls.counts["valid"]
        rows.append(
            [
                str(line.confidence),
                str(line.support),
                "–" if line.violated is None else f"{line.violated:,}",
                f"{violated:,}",
                "–" if line.losses is None else _joined(line.losses),
                _losses(name, nls.rankings),
                _losses(name, ps.rankings),
                f"{nls.counts['optimal']:,} / {ps.counts['optimal']:,}",
            ]
        )
    header = ["Conf", "Supp", "Violated, paper", "Violated", "Paper, nls", "nls", "ps"]
    table = markdown([*header, "Proved optimal, nls / ps"], rows)
    return f"Losses are {' / '.join(LOSSES)}, over {len(preferences):,} test rows.\n\n{table}"


def yeast_baselines() -> str:
    """How far voting on yeast moves with two choices that the paper does not state."""
    train, test = load("yeast", "train"), load("yeast", "test")
    lines = [line for line in PRINTED["yeast"] if line.violated is not None]
    bound = [minimal_rules("yeast", line).bind() for line in lines]
    rows = [["Paper", "", _joined(VOTING["yeast"]), ", ".join(str(x.violated) for x in lines)]]
    for features, scaler in (("As given", None), ("Scaled to [−1, 1]", MinMaxScaler((-1, 1)))):
        model = make_pipeline(scaler, cpmlc.CalibratedLabelRanking(SVC(kernel="linear")))
        votes = model.fit(train.features, train.labels).decision_function(test.features)
        # Each label loses a fraction of a vote, so that a tie with the calibration label is lost.
        losing = np.linspace(0.1, 0.9, votes.shape[1])
        for ties, handicap in (("first", losing), ("last", losing[::-1])):
            rankings = cpmlc.Rankings.from_scores(votes - handicap, 0)
            violated = ", ".join(str(np.sum(~rules.valid(rankings.relevant))) for rules in bound)
            rows.append([features, ties, _losses("yeast", rankings), violated])
    header = ["Features", "Label that wins a tie", "Voting with LIBSVM", "Violated, by rule set"]
    return markdown(header, rows)


def counts(name: str) -> str:
    """How many rules there are, and how many of them are minimal."""
    distinct = distinct_rows(load(name, "train").labels.to_numpy())
    rows = []
    for line in PRINTED[name]:
        # mine(minimal=False) makes this search too, and then spends longer on writing the rules.
        settings = MiningSettings(line.support / 100, line.confidence / 100)
        every = len(associations(*distinct, settings, minimal=False))
        numbers = line.rules, every, line.minimal, len(minimal_rules(name, line))
        rows.append([line.confidence, line.support, *(f"{number:,}" for number in numbers)])
    return markdown(["Conf", "Supp", "Rules, paper", "Rules", "Minimal, paper", "Minimal"], rows)


def _losses(name: str, rankings: cpmlc.Rankings) -> str:
    return _joined([loss(load(name, "test").labels, rankings).mean() for loss in LOSSES.values()])


def _joined(losses: list[float] | tuple[float, ...]) -> str:
    return " / ".join(f"{loss:.4f}" for loss in losses)
