"""Single statements of the metric language as numbers, for the open models."""

from cpmlc import expressions as tree
from cpmlc.decision.modelling.problem_data import Linear, Objective, ProblemData
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.modelling.terms import Vocabulary
from cpmlc.errors import InputError

Text = str | tree.Expression | tree.Constraint


def piecewise(objective: Objective) -> None:
    """Refuse an objective that is not the largest or the least of some linear pieces."""
    if objective.is_fractional or objective.ratios:
        raise InputError(
            f"The ratio {objective.text} is optimised by a series of linear programmes, so "
            "there is no single model. Bound it in a constraint, and take a linear objective."
        )


def objective_of(text: Text, maximize: bool, vocabulary: Vocabulary) -> ProblemData:
    """A problem that has just this objective."""
    goal = {"maximize" if maximize else "minimize": str(text)}
    data = Specification.parse(**goal).compile(vocabulary)
    piecewise(data.objective)
    return data


def bounds_of(name: str, text: Text, vocabulary: Vocabulary) -> ProblemData:
    """A problem that has just this constraint, with each ``*`` spelled out."""
    return Specification.parse(subject_to={name: text}, default="0").compile(vocabulary)


def linear_form(text: Text, vocabulary: Vocabulary) -> Linear:
    """The form of an expression that must be linear."""
    objective = Specification.parse(minimize=str(text)).compile(vocabulary).objective
    if len(objective.pieces) > 1 or objective.is_fractional or objective.ratios:
        raise InputError(f"{str(text)!r} is not linear. Build it from its linear parts.")
    return objective.pieces[0].numerator
