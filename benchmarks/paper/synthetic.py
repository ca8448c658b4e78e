"""Tables 1 to 3: voting, ps and nls on noisy preferences of six labels."""

from collections.abc import Sequence

import numpy as np

import cpmlc
from benchmarks.harness import markdown
from cpmlc import ranking

LABELS = ("A", "B", "C", "D", "E", "F")
ERRORS = (0.05, 0.10, 0.15, 0.20, 0.25, 0.30)
ROWS, DATA_SETS = 5_000, 100
C1 = "A -> B\nC -> D\nD -> E\nF -> E"
C2 = "A excludes B\nB excludes E\nC -> F"

LOSSES = {
    "RankingErr": ranking.ranking_error,
    "ErrSetSize": ranking.error_set_size,
    "Margin": ranking.margin_loss,
    "AvgP": ranking.average_precision_loss,
}
# Vote ties keep column order, so each block of rows gets a random one.
_BLOCKS = 50

# As printed by Park and Fürnkranz. A line per error: each loss by each method, then "violated".
_PUBLISHED = {
    1: """0.025 0.024 0.026  0.055 0.048 0.053  0.008 0.007 0.007  0.10
          0.053 0.052 0.054  0.171 0.165 0.166  0.025 0.025 0.024  0.17
          0.085 0.086 0.088  0.329 0.318 0.321  0.043 0.041 0.041  0.23
          0.125 0.126 0.128  0.556 0.545 0.548  0.072 0.070 0.070  0.27
          0.168 0.169 0.171  0.813 0.800 0.799  0.080 0.097 0.096  0.31
          0.227 0.227 0.228  1.251 1.235 1.235  0.144 0.142 0.140  0.34""",
    2: """0.023 0.022 0.022  0.045 0.043 0.041  0.008 0.007 0.007  0.06
          0.052 0.050 0.049  0.170 0.160 0.153  0.028 0.027 0.026  0.13
          0.085 0.082 0.082  0.368 0.342 0.340  0.055 0.053 0.052  0.19
          0.123 0.119 0.118  0.609 0.584 0.576  0.083 0.081 0.080  0.24
          0.169 0.163 0.163  0.936 0.894 0.891  0.118 0.114 0.114  0.29
          0.223 0.217 0.215  1.312 1.279 1.265  0.159 0.157 0.155  0.34""",
    3: """0.0062 0.0059  0.0602 0.0488  0.0601 0.0488  0.0074 0.0065  0.11
          0.0134 0.0126  0.1868 0.1562  0.1862 0.1554  0.0223 0.0196  0.20
          0.0218 0.0207  0.3910 0.3393  0.3868 0.3350  0.0449 0.0402  0.27
          0.0322 0.0307  0.6743 0.6053  0.6602 0.5903  0.0750 0.0686  0.33
          0.0441 0.0423  1.0256 0.9462  0.9894 0.9080  0.1098 0.1024  0.37
          0.0579 0.0561  1.4603 1.3765  1.3813 1.2930  0.1519 0.1439  0.41""",
}


def tables() -> str:
    """The three tables in markdown, with the paper's figure in brackets after each of ours."""
    rng = np.random.default_rng(0)
    parts = []
    losses, methods = ("RankingErr", "ErrSetSize", "AvgP"), ("VA", "ps", "nls")
    for number, rules in enumerate((C1, C2), 1):
        figures = with_random_ties(cpmlc.RuleSet.parse(rules), losses, methods, rng)
        title = f"Table {number}: rules C{number}"
        parts.append(_table(title, losses, methods, figures, _PUBLISHED[number]))
    losses, methods = tuple(LOSSES), ("VA", "nls")
    truths = [_random_data_set(rng) for _ in range(DATA_SETS)]
    figures = np.mean([measure(*each, losses, methods, rng) for each in truths], axis=0)
    title = f"Table 3: {DATA_SETS} random rule sets"
    return "\n\n".join([*parts, _table(title, losses, methods, figures, _PUBLISHED[3])])


def with_random_ties(
    rules: cpmlc.RuleSet, losses: Sequence[str], methods: Sequence[str], rng: np.random.Generator
) -> np.ndarray:
    """`measure` on a data set of the rules, whose ties in the votes fall at random."""
    orders = (rng.permutation(LABELS) for _ in range(_BLOCKS))
    truths = [ranking.make_rankings(rules, ROWS // _BLOCKS, order, rng) for order in orders]
    return np.mean([measure(rules, truth, losses, methods, rng) for truth in truths], axis=0)


def measure(
    rules: cpmlc.RuleSet,
    truth: cpmlc.Rankings,
    losses: Sequence[str],
    methods: Sequence[str],
    rng: np.random.Generator,
) -> list[list[float]]:
    """A line per error: the mean of each loss by each method, and the share of broken rows.

    That share comes twice: the second time, a label that ties with the split is relevant at random.
    """
    lines = []
    for error in ERRORS:
        preferences = ranking.make_preferences(truth, error, rng)
        results = [cpmlc.repair(preferences, rules, objective) for objective in methods[1:]]
        rankings = [preferences.rankings, *(result.rankings for result in results)]
        means = [LOSSES[loss](truth, each).mean() for loss in losses for each in rankings]
        votes = preferences.votes
        shaken = cpmlc.Rankings.from_votes(votes + rng.random(votes.shape))
        valid = rules.bind(truth.labels).valid(shaken.relevant)
        lines.append([*means, results[0].repaired.mean(), 1 - valid.mean()])
    return lines


def _random_data_set(rng: np.random.Generator) -> tuple[cpmlc.RuleSet, cpmlc.Rankings]:
    """Two to five subset or exclusion rules on different pairs, and rankings that obey them."""
    first, second = np.triu_indices(len(LABELS), 1)
    lines = []
    for pair in rng.choice(len(first), rng.integers(2, 6), replace=False):
        a, b = rng.permutation([LABELS[first[pair]], LABELS[second[pair]]])
        lines.append(f"{a} {rng.choice(['->', 'excludes'])} {b}")
    rules = cpmlc.RuleSet.parse("\n".join(lines))
    return rules, ranking.make_rankings(rules, ROWS, LABELS, rng)


def _table(
    title: str, losses: Sequence[str], methods: Sequence[str], figures: np.ndarray, published: str
) -> str:
    header = ["Error", *(f"{loss} {method}" for loss in losses for method in methods), "Violated"]
    rows = [
        [f"{error:.2f}", *map(_beside, ours, theirs.split()), f"{ours[-1]:.2f}"]
        for error, ours, theirs in zip(ERRORS, figures, published.splitlines(), strict=True)
    ]
    return f"## {title}\n\n{markdown([*header, 'Violated, ties at random'], rows)}"


def _beside(ours: float, theirs: str) -> str:
    return f"{ours:.{len(theirs) - 2}f} ({theirs})"


if __name__ == "__main__":
    print(tables())
