"""One table of awkward inputs, through every public call that takes a matrix."""

import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import cpmlc
from cpmlc import Cells, CpmlcWarning, InputError

NAMES = ["a", "b", "c"]
# Multiples of 1/64 are the same numbers in every type of float.
SCORES = np.random.default_rng(0).multinomial(61, [1 / 3] * 3, 40) / 64 + 1 / 64
SCORES[::2] = (np.roll([[48, 10, 6], [7, 40, 17], [3, 25, 36], [9, 6, 49]] * 5, 1, 0)) / 64
SETS = SCORES > 0.33
TRUTH = np.array(NAMES)[SCORES.argmax(axis=1)]
GROUPS = np.tile(["x", "x", "y", "y"], 10)

RULES = cpmlc.RuleSet("a -> b", labels=NAMES)
CLASSES = cpmlc.DecisionProblem(NAMES, "reject", "reject", subject_to=["error <= 0.3"])
LABELS = cpmlc.MultilabelProblem(RULES, subject_to=["recall(a) >= 0.6"], labels=NAMES)


def by_name(answer):
    """A matrix over the labels as an array in their order."""
    if isinstance(answer, pd.DataFrame):
        return answer[NAMES].to_numpy()
    return answer.toarray() if sparse.issparse(answer) else np.asarray(answer)


def class_rule():
    return CLASSES.solve(Cells.from_scores(SCORES)).rule


def label_rule():
    return LABELS.solve(SCORES).rule


TAKING_SCORES = {
    "from_scores": lambda x: CLASSES.solve(Cells.from_scores(x)).objective,
    "from_masses": lambda x: CLASSES.solve(Cells.from_masses(x)).objective,
    "decide": lambda x: np.asarray(class_rule().decide(x, random_state=0)).tolist(),
    "distribution": lambda x: np.asarray(class_rule().distribution(x)),
    "evaluate": lambda x: class_rule().evaluate(x, TRUTH).objective.value,
    "multi-label solve": lambda x: LABELS.solve(x).objective,
    "multi-label decide": lambda x: by_name(label_rule().decide(x, random_state=0)),
    "multi-label evaluate": lambda x: label_rule().evaluate(x, SETS).objective.value,
    "repair": lambda x: by_name(cpmlc.repair(x, RULES).relevant),
    "marginals": lambda x: by_name(cpmlc.LabelModel(RULES).marginals(x)),
    "top_k": lambda x: cpmlc.LabelModel(RULES).top_k(x, 2).probabilities,
    "verify": lambda x: cpmlc.verify(x, pd.DataFrame(SETS, columns=NAMES), RULES).optimal_cost,
    "consistent_scores": lambda x: by_name(cpmlc.consistent_scores(x, RULES)),
    "soft repair": lambda x: cpmlc.SoftRules({"a -> b": 1.0}).repair(x, labels=NAMES).cost,
    "rankings": lambda x: np.sort(cpmlc.Rankings.from_scores(x).split),
}
TAKING_SETS = {
    "mine": lambda y: sorted(rule.text for rule in cpmlc.mine(y, labels=NAMES)),
    "check_labels": lambda y: cpmlc.check_labels(y, RULES).valid,
    "repair sets": lambda y: cpmlc.repair(y, RULES, "flips").cost,
    "log_probability": lambda y: cpmlc.LabelModel(RULES).log_probability(SCORES, y),
    "fit": lambda y: cpmlc.LabelModel([], NAMES).fit(SCORES, y).marginals(SCORES),
    "candidate": lambda y: cpmlc.verify(SCORES, y, RULES).valid,
    "multi-label truth": lambda y: label_rule().evaluate(SCORES, y).objective.value,
    "multi-label verify": lambda y: LABELS.verify(SCORES, y).objective,
    "loss": lambda y: cpmlc.ranking.margin_loss(
        y, cpmlc.Rankings.from_scores(SCORES, labels=NAMES)
    ),
}
CALLS = {name: (call, SCORES) for name, call in TAKING_SCORES.items()} | {
    name: (call, SETS.astype(int)) for name, call in TAKING_SETS.items()
}


class Tensor:
    """Acts as a PyTorch tensor that needs gradients does: numpy gets it only once detached."""

    dtype = "torch.bfloat16"

    def __init__(self, values, attached=True):
        self.values, self.attached, self.shape = values, attached, values.shape

    def __array__(self, *arguments, **options):
        raise RuntimeError("Can't call numpy() on Tensor that requires grad.")

    def detach(self):
        return Tensor(self.values, attached=False)

    def cpu(self):
        return self

    def float(self):
        return self

    def numpy(self):
        return self.__array__() if self.attached else self.values


def frame(values):
    return pd.DataFrame(values, columns=NAMES)


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def ranked(row):
    """A row's names and scores, the highest first, as classifiers list them."""
    return sorted(zip(NAMES, row.tolist(), strict=True), key=lambda pair: -pair[1])


SAME_NUMBERS = {
    "lists": lambda x: x.tolist(),
    "column-major": np.asfortranarray,
    "read-only": read_only,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "narrow": lambda x: x.astype(np.float16 if x.dtype == float else np.uint8),
    "objects": lambda x: x.astype(object),
    "nothing masked": np.ma.masked_array,
    "sparse": sparse.csr_array,
    "frame": frame,
    "columns in another order": lambda x: frame(x)[["c", "a", "b"]],
    "nullable": lambda x: frame(x).convert_dtypes(),
    "decimals": lambda x: frame(x).map(Decimal),
    "Arrow": lambda x: pa.Table.from_pandas(frame(x)),
    "tensor": Tensor,
    "dicts": lambda x: [dict(ranked(row)) for row in x],
    "pairs": lambda x: [ranked(row) for row in x],
    "items": lambda x: [[{"label": k, "score": v} for k, v in ranked(row)] for row in x],
    "parallel lists": lambda x: [
        dict(zip(("labels", "scores"), map(list, zip(*ranked(row), strict=True)), strict=True))
        for row in x
    ],
}
UNUSABLE = {
    "ragged": lambda x: [*x[:-1].tolist(), [0.5]],
    "words": lambda x: np.full(x.shape, "high"),
    "complex": lambda x: x + 1j,
    "dates": lambda x: x.astype(int).astype("datetime64[D]"),
    "three axes": lambda x: np.stack([x, x], axis=2),
    "nothing": lambda x: None,
    "a file's name": lambda x: "scores.csv",
    "a repeated name": lambda x: pd.DataFrame(x, columns=["a", "a", "b"]),
    "a label twice in a row": lambda x: [[("a", 0.5), ("a", 0.25), ("b", 0.25)]] * len(x),
}

each_call = pytest.mark.parametrize("name", CALLS)


def outcome(call, given):
    try:
        return np.asarray(call(given)).tolist()
    except InputError:
        return "refused"


@each_call
def test_the_container_does_not_change_the_answer(name):
    call, plain = CALLS[name]
    expected = np.asarray(call(plain))
    for container, form in SAME_NUMBERS.items():
        found = np.asarray(call(form(plain)))
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol=1e-6, err_msg=container)
        else:
            assert found.tolist() == expected.tolist(), container


@each_call
def test_what_cannot_be_used_gets_our_error(name):
    call, plain = CALLS[name]
    assert [
        fault for fault, form in UNUSABLE.items() if outcome(call, form(plain)) != "refused"
    ] == []


@each_call
def test_a_masked_cell_is_missing_whatever_lies_under_the_mask(name):
    call, plain = CALLS[name]
    mask = np.zeros(plain.shape, bool)
    mask[::3, 0] = True
    blank = frame(plain).convert_dtypes().mask(mask)
    assert repr(outcome(call, np.ma.masked_array(plain, mask))) == repr(outcome(call, blank))


@pytest.mark.parametrize("row", [pd.Series({"b": 0.4, "a": 0.9}), {"b": 0.4, "a": 0.9}])
def test_named_scores_alone_are_one_row(row):
    assert cpmlc.repair(row, "a -> b").relevant.to_dict("records") == [{"a": True, "b": True}]


def grouped_rule():
    fair = cpmlc.DecisionProblem(NAMES, subject_to=["rate(a)[x] >= 0.7"])
    return fair.solve(Cells.from_scores(SCORES, groups=GROUPS)).rule


BY_POSITION = {
    "y": lambda x, rows: Cells.from_scores(x, pd.Series(TRUTH, rows)),
    "groups": lambda x, rows: Cells.from_scores(x, groups=pd.Series(GROUPS, rows)),
    "masses": lambda x, rows: Cells.from_masses(x, pd.Series(GROUPS, rows)),
    "weights": lambda x, rows: Cells.from_scores(x, sample_weight=pd.Series(1.0, rows)),
    "decide": lambda x, rows: grouped_rule().decide(x, pd.Series(GROUPS, rows)),
    "evaluate": lambda x, rows: class_rule().evaluate(x, pd.Series(TRUTH, rows)),
    "multi-label": lambda x, rows: label_rule().evaluate(x, pd.DataFrame(SETS, rows, NAMES)),
    "multi-label verify": lambda x, rows: LABELS.verify(x, pd.DataFrame(SETS, rows, NAMES)),
}


@pytest.mark.parametrize("name", BY_POSITION)
def test_position_does_not_override_an_index_in_silence(name):
    rows = np.arange(len(SCORES))
    with pytest.warns(CpmlcWarning, match="matched by position"):
        BY_POSITION[name](frame(SCORES), rows[::-1])
    with pytest.warns(CpmlcWarning, match="matched by position"):
        BY_POSITION[name](frame(SCORES).set_axis(rows + 5), rows + 7)
    with warnings.catch_warnings(action="error"):
        BY_POSITION[name](frame(SCORES), rows * 3)  # As after a split: only one side has names.
        BY_POSITION[name](frame(SCORES).set_axis(rows + 5), rows + 5)
