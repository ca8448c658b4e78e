"""The classical decision rules and two fairness criteria, each as a ready `DecisionProblem`.

Every function takes the classes first. Further keywords are `DecisionProblem`'s: constraints in
``subject_to`` are added to the model's own, and any other argument replaces the model's.

Examples
--------
>>> from cpmlc import Cells, classical
>>> problem = classical.chow(["cat", "dog"], reject_cost=0.2)
>>> rule = problem.solve(Cells.from_scores([0.1, 0.5, 0.9])).rule
>>> list(rule.decide([0.15, 0.7, 0.85]))
['cat', 'reject', 'dog']
"""

from collections.abc import Hashable, Iterable, Mapping
from math import inf
from numbers import Real
from typing import Any

from cpmlc.decision.modelling.options import Options
from cpmlc.decision.problem import DecisionProblem
from cpmlc.errors import InputError, suggestion
from cpmlc.expressions import Constraint, Expression
from cpmlc.metrics import (
    P,
    error,
    fpr,
    maximum,
    minimum,
    miss,
    rate,
    recall,
    reject,
    selective_error,
    size,
)

__all__ = [
    "bayes",
    "bounded_errors",
    "bounded_selective_error",
    "chow",
    "demographic_parity",
    "equalized_odds",
    "ha",
    "minimax",
    "neyman_pearson",
]

_OBJECTIVES = {"minimize", "maximize", "cost"}
_METHODS = ("between_groups", "to_overall")


def bayes(classes: Iterable[Hashable], **arguments: Any) -> DecisionProblem:
    """The least error, or with ``cost=`` the least expected cost."""
    return _problem(classes, arguments, minimize=error)


def neyman_pearson(
    classes: Iterable[Hashable], false_alarm: float, **arguments: Any
) -> DecisionProblem:
    """The most recall of the last class, at a false-positive rate of at most ``false_alarm``."""
    classes = Options.build(classes).classes
    bound = fpr(classes[-1]) <= _amount(false_alarm, "false_alarm")
    return _problem(classes, arguments, [bound], maximize=recall(classes[-1]))


def minimax(classes: Iterable[Hashable], **arguments: Any) -> DecisionProblem:
    """The least error on the worst class, which is the best guard against unknown priors."""
    return _problem(classes, arguments, minimize=maximum(miss("*")))


def chow(classes: Iterable[Hashable], reject_cost: float, **arguments: Any) -> DecisionProblem:
    """Chow's rule: reject where no class has a probability above ``1 - reject_cost``."""
    objective = error + _amount(reject_cost, "reject_cost") * reject
    return _problem(classes, arguments, options="reject", minimize=objective)


def bounded_errors(
    classes: Iterable[Hashable], bounds: float | Mapping[Hashable, float], **arguments: Any
) -> DecisionProblem:
    """The fewest errors and rejections that keep each class's miss rate within its bound.

    ``bounds`` is one number for all classes, or a dict by class.
    """
    by_class = bounds if isinstance(bounds, Mapping) else {"*": bounds}
    constraints = [miss(label) <= _amount(bound, "bounds") for label, bound in by_class.items()]
    return _problem(classes, arguments, constraints, options="reject", minimize=error + reject)


def bounded_selective_error(
    classes: Iterable[Hashable], bound: float, **arguments: Any
) -> DecisionProblem:
    """The fewest rejections that keep the error among accepted cases within a bound."""
    constraint = selective_error <= _amount(bound, "bound")
    return _problem(classes, arguments, [constraint], options="reject", minimize=reject)


def ha(classes: Iterable[Hashable], threshold: float, **arguments: Any) -> DecisionProblem:
    """Ha's rule: select each class of a probability above ``threshold``, or else the likeliest."""
    objective = error + _amount(threshold, "threshold") * size
    return _problem(classes, arguments, options="subsets", minimize=objective)


def demographic_parity(
    classes: Iterable[Hashable],
    slack: float = 0.0,
    method: str = "between_groups",
    **arguments: Any,
) -> DecisionProblem:
    """The least error at which each option is chosen about as often in every group.

    Parameters
    ----------
    slack
        How far the rates may differ.
    method
        ``"between_groups"`` bounds the difference of any two groups. ``"to_overall"`` bounds each
        group's difference from the whole population, and is quicker where groups are many.
    """
    options = Options.build(classes, arguments.get("options", "classes"))
    rates = [rate(option) for option in _free_options(options)]
    return _problem(options.classes, arguments, _alike(rates, slack, method), minimize=error)


def equalized_odds(
    classes: Iterable[Hashable],
    slack: float = 0.0,
    method: str = "between_groups",
    **arguments: Any,
) -> DecisionProblem:
    """The least error at which, given any true class, all groups get each option about as often.

    ``slack`` and ``method`` are as in `demographic_parity`.
    """
    options = Options.build(classes, arguments.get("options", "classes"))
    rates = [
        P(decide=[option]).given(true=label)
        for label in options.classes
        for option in _free_options(options)
    ]
    return _problem(options.classes, arguments, _alike(rates, slack, method), minimize=error)


def _free_options(options: Options) -> tuple[Hashable, ...]:
    # Of two options, each one's rate settles the other's.
    return options.labels[1:] if len(options) == 2 else options.labels


def _alike(rates: Iterable[Expression], slack: float, method: str) -> list[Constraint]:
    if method not in _METHODS:
        raise InputError(f"Unknown method {method!r}.{suggestion(method, _METHODS)}")
    if _amount(slack, "slack") == 0:
        return [x["*"] == x for x in rates]
    if method == "to_overall":
        return [abs(x["*"] - x) <= slack for x in rates]
    return [maximum(x["*"]) - minimum(x["*"]) <= slack for x in rates]


def _amount(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < inf:
        raise InputError(f"{name} must be a number of at least 0, not {value!r}.")
    return float(str(value)) if hasattr(value, "dtype") else float(value)


def _problem(
    classes: Iterable[Hashable],
    arguments: dict[str, Any],
    constraints: Iterable[Constraint] = (),
    **model: Any,
) -> DecisionProblem:
    if arguments.keys() & _OBJECTIVES:
        model = {key: value for key, value in model.items() if key not in _OBJECTIVES}
    if (further := arguments.pop("subject_to", None)) is None:
        further = ()
    if isinstance(further, Mapping):
        subject_to: Any = {**{str(own): own for own in constraints}, **further}
    else:
        listed = isinstance(further, Iterable) and not isinstance(further, str)
        subject_to = [*constraints, *(further if listed else [further])]
    return DecisionProblem(classes, subject_to=subject_to, **(model | arguments))
