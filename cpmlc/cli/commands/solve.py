"""``cpmlc solve``."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from cpmlc.cli.cluster import connected, lazy_rows
from cpmlc.cli.declarations import Solve
from cpmlc.cli.inputs import assignments, split_names
from cpmlc.cli.options import CaseOptions, TableOptions
from cpmlc.cli.report import Report
from cpmlc.cli.scored import Scored, ScoreFile
from cpmlc.decision.cells import Cells
from cpmlc.decision.model_file import Model, read_model
from cpmlc.decision.solution import Solution
from cpmlc.errors import InputError, listing, within
from cpmlc.files.output import STANDARD_OUTPUT, whole_file
from cpmlc.logic.rules import RuleSet
from cpmlc.validation import Priors

if TYPE_CHECKING:
    from cpmlc.decision.evaluation.held_out import Evaluation
    from cpmlc.multilabel.problem import MultilabelProblem

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def run(command: Solve) -> Report:
    """Solve a model file, and write its rule and its picture."""
    model, plot = read_model(command.model), command.plot
    _check_usage(command, model)
    # The picture's file is opened first and closed last, so that a failure leaves neither file.
    with nullcontext() if plot is None else whole_file(plot, "wb") as picture:
        with connected(command.scheduler):
            solution, evaluation, notes = _solved(command, model)
        if plot and picture:
            from cpmlc.plots import plot_solution

            figure, kind = plot_solution(solution).figure, plot.suffix[1:].lower() or "png"
            figure.figure.savefig(picture, format=kind, dpi=150, bbox_inches="tight")
        if command.output:
            (solution.rule if model.multilabel else solution).save(command.output)
    text = str(solution.details() if command.details else solution)
    report = Report([text], solution.to_dict(), notes=notes)
    if evaluation:
        report.lines.append(f"\nCross-validated in {command.cv} folds. {evaluation}")
        report.facts["cross_validation"] = evaluation.to_dict()
    return report


def open_multilabel(
    model: Model, scores: ScoreFile, derive: bool
) -> "tuple[MultilabelProblem, Scored]":
    """The problem of a model that names rule files, over the labels of a table."""
    from cpmlc.multilabel.problem import MultilabelProblem

    rules = RuleSet.read(*model.rules, labels=model.labels) if model.rules else RuleSet()
    scored = scores.of_labels(rules, model.labels)
    with within(str(model.path)):
        labels = scored.read.names
        return MultilabelProblem(rules, labels=labels, derive=derive, **model.arguments), scored


def _solved(command: Solve, model: Model) -> "tuple[Solution, Evaluation | None, list[str]]":
    """The solution, its cross-validation, and the notes on how the files were understood."""
    options = {name: given for name, given in asdict(command.options).items() if given is not None}
    if "confidence" in options:
        options["confidence"] = _number_or_text(options["confidence"])
    options = {**model.settings, **options}
    if command.scores is None:
        cells, tolerance = model.cells(command.resolution), command.tolerance
        if (command.resolution, tolerance) == (None, None):
            tolerance = model.tolerance
        elif cells.discretisation is None:
            raise InputError("--resolution and --tolerance are for densities, not for masses.")
        return (
            model.problem().solve(cells, command.solver, tolerance=tolerance, **options),
            None,
            [],
        )
    scores = ScoreFile(command.scores, command.cases, command.reading, command.logits)
    if model.multilabel:
        joint, scored = open_multilabel(model, scores, command.derive)
        arguments = scored.whole()[1].arguments | options
        solution = joint.solve(**arguments)
        evaluation = joint.cross_validate(cv=command.cv, **arguments) if command.cv else None
        return solution, evaluation, [*joint.rules.notes, *scored.notes]
    problem = model.problem()
    scored = replace(scores, quantities=problem.goals.quantities).of_classes(problem.classes)
    if command.scheduler and problem.goals.quantities:
        raise InputError("A model with quantities is solved on one machine: drop --scheduler.")
    rows = lazy_rows(scored) if command.scheduler else scored.whole()[1]
    cells = Cells.from_scores(**rows.arguments, priors=_priors(command) or model.priors)
    options["solver"] = command.solver
    solution = problem.solve(cells, **options)
    evaluation = problem.cross_validate(cells, command.cv, **options) if command.cv else None
    return solution, evaluation, scored.notes


def _priors(command: Solve) -> Priors:
    """The shares of ``--priors``: by class, or bare numbers in class order."""
    given = split_names(command.priors)
    named = any("=" in each for each in given)
    texts = assignments(given) if named else dict(enumerate(given))
    try:
        shares = {name: float(text) for name, text in texts.items()}
    except ValueError:
        shares = {}
    if len(shares) != len(given):
        raise InputError(
            "--priors takes one share for each class, as in healthy=0.95,ill=0.05; "
            f"got {','.join(given)!r}."
        )
    return shares if named else list(shares.values())


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.lower()


def _check_usage(command: Solve, model: Model) -> None:
    labelled, plot = command.cases.truth is not None, command.plot
    if command.scores is None:
        if command.logits or (command.cases, command.reading) != (CaseOptions(), TableOptions()):
            raise InputError(
                "The options for rows and tables, such as --truth, need a file of scores."
            )
        if not model.has_cells:
            raise InputError(
                f"{model.path} states no densities, so name a file of scores after it."
            )
    elif (command.resolution, command.tolerance) != (None, None):
        raise InputError("--resolution and --tolerance are for densities, not for scores.")
    flags = {
        "--confidence": command.options.confidence,
        "--cv": command.cv,
        "--priors": command.priors,
        f"The key confidence of {model.path}": model.settings.get("confidence"),
        f"The key priors of {model.path}": model.priors,
    }
    for flag, value in flags.items():
        if value is not None and not labelled:
            raise InputError(f"{flag} needs rows whose truth is known: give SCORES and --truth.")
    if command.derive and not model.multilabel:
        raise InputError(f"--derive is for label rules, and {model.path} names none.")
    if command.priors and model.multilabel:
        raise InputError(f"--priors is for classes, and {model.path} names label rules.")
    if model.multilabel and command.solver == "lp":
        raise InputError("A model with label rules is solved by decomposition; drop --solver.")
    if command.scheduler and (command.scores is None or labelled or model.multilabel):
        raise InputError(
            "A cluster solves on the scores of classes alone. Densities, --truth and label rules "
            "are solved on one machine: drop --scheduler."
        )
    if plot and plot != STANDARD_OUTPUT and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"--plot: {plot} must end in one of {listing(_PICTURES)}.")
