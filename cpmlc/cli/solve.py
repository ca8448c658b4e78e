"""``cpmlc solve``."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from cpmlc.cli.cluster import connected, lazy_rows
from cpmlc.cli.problems import open_multilabel
from cpmlc.cli.report import Report, progress
from cpmlc.cli.scored import ScoreFile
from cpmlc.cli.streaming import keep_apart
from cpmlc.decision.cells import Cells
from cpmlc.decision.model_file import Model, read_model
from cpmlc.decision.solution import Solution
from cpmlc.errors import InputError, listing
from cpmlc.files.output import whole_file

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


class Settings(NamedTuple):
    """The options of the command that bear on the solve."""

    solver: str
    confidence: float | None
    randomize: bool
    resolution: int | None
    tolerance: float | None
    derive: bool
    seed: int


def run(
    path: Path,
    scores: ScoreFile | None,
    settings: Settings,
    output: Path | None,
    plot: Path | None,
    scheduler: str | None,
) -> Report:
    """Solve a model file, and write its rule and its picture."""
    model = read_model(path)
    keep_apart([output, plot], [path, *model.rules, *(scores.files if scores else ())])
    _check_usage(model, scores, settings, plot, scheduler)
    # The picture's file is opened first and closed last, so that a failure leaves neither file.
    with nullcontext() if plot is None else whole_file(plot, "wb") as picture:
        with connected(scheduler), progress("Solving"):
            solution, notes = _solved(model, scores, settings, bool(scheduler))
        if plot is not None:
            from cpmlc.plots import plot_solution

            figure: Any = plot_solution(solution).figure
            figure.savefig(picture, format=plot.suffix[1:].lower(), dpi=150, bbox_inches="tight")
        if output is not None:
            (solution.rule if model.multilabel else solution).save(output)
    lines = [str(solution), *(f"Wrote {file}." for file in (output, plot) if file)]
    return Report(lines, solution.to_dict() | {"output": output, "plot": plot}, notes=notes)


def _solved(
    model: Model,
    scores: ScoreFile | None,
    settings: Settings,
    on_cluster: bool,
) -> tuple[Solution, list[str]]:
    solver, confidence, randomize, resolution, tolerance, derive, seed = settings
    if scores is None:
        cells = model.cells(resolution)
        if cells.discretisation is None and (resolution, tolerance) != (None, None):
            raise InputError("--resolution and --tolerance are for densities, not for masses.")
        if tolerance is None and resolution is None:
            tolerance = model.tolerance
        return model.problem().solve(cells, solver, None, randomize, tolerance=tolerance), []
    if model.multilabel:
        joint, scored = open_multilabel(model, scores, derive)
        solution = joint.solve(*scored.whole()[1], confidence, randomize, random_state=seed)
        return solution, [*joint.rules.notes, *scored.notes]
    problem = model.problem()
    scored = scores.of_classes(problem.classes)
    cells = Cells.from_scores(*(lazy_rows(scored) if on_cluster else scored.whole()[1]))
    return problem.solve(cells, solver, confidence, randomize, random_state=seed), scored.notes


def _check_usage(
    model: Model,
    scores: ScoreFile | None,
    settings: Settings,
    plot: Path | None,
    scheduler: str | None,
) -> None:
    labelled = scores is not None and scores.cases.truth is not None
    if scores is None and not model.has_cells:
        raise InputError(f"{model.path} states no densities, so name a file of scores after it.")
    if scores is not None and (settings.resolution, settings.tolerance) != (None, None):
        raise InputError("--resolution and --tolerance are for densities, not for scores.")
    if settings.confidence is not None and not labelled:
        raise InputError("--confidence needs rows whose truth is known: give SCORES and --truth.")
    if settings.derive and not model.multilabel:
        raise InputError(f"--derive is for label rules, and {model.path} names none.")
    if model.multilabel and settings.solver == "lp":
        raise InputError("A model with label rules is solved by decomposition; drop --solver.")
    if scheduler and (scores is None or labelled or model.multilabel):
        raise InputError(
            "A cluster solves on trusted scores of classes. Densities, --truth and label rules "
            "are solved on one machine: drop --scheduler."
        )
    if plot is not None and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"--plot: {plot} must end in one of {listing(_PICTURES)}.")
