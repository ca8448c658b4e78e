"""The commands for performance constraints."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from cpmlc.cli.options import CaseOptions, Logits, Scheduler, TableOptions, argument, output_option
from cpmlc.cli.report import Report
from cpmlc.errors import InputError


def solve(
    model: Annotated[Path, argument("The objective and the constraints.", "MODEL.toml")],
    cases: CaseOptions,
    reading: TableOptions,
    scores: Annotated[
        Path | None, argument("A classifier's scores, unless the model has densities.", "SCORES")
    ] = None,
    output: Annotated[Path | None, output_option("Write the rule, as JSON.")] = None,
    plot: Annotated[
        Path | None, Option(help="Draw the rule: .png, .svg or .pdf.", metavar="PICTURE")
    ] = None,
    confidence: Annotated[
        float | None,
        Option(help="With --truth: how surely the constraints hold on new rows.", metavar="0.95"),
    ] = None,
    solver: Annotated[
        Literal["auto", "lp", "decomposition"], Option(help="All are exact; auto is the fastest.")
    ] = "auto",
    randomize: Annotated[bool, Option(help="Whether the rule may settle ties by lot.")] = True,
    resolution: Annotated[
        int | None, Option(help="For densities: cells per axis.", metavar="N")
    ] = None,
    tolerance: Annotated[
        float | None, Option(help="For densities: refine to this error.", metavar="ERROR")
    ] = None,
    derive: Annotated[
        bool, Option("--derive", help="The model's rules may name labels that SCORES lacks.")
    ] = False,
    seed: Annotated[
        int, Option(help="With --truth: seeds the splits of the rows.", metavar="N", min=0)
    ] = 0,
    logits: Logits = False,
    scheduler: Scheduler = None,
) -> Report:
    """Find the best rule that meets a model's constraints. Without --truth, scores are trusted.

    Exits with 1 if the constraints cannot be met, and says which conflict.
    """
    from cpmlc.cli.scored import ScoreFile
    from cpmlc.cli.solve import Settings, run

    if scores is None and (cases, reading, logits) != (CaseOptions(), TableOptions(), False):
        raise InputError("The options for rows and tables, such as --truth, need a file of scores.")
    table = None if scores is None else ScoreFile(scores, cases, reading, logits)
    settings = Settings(solver, confidence, randomize, resolution, tolerance, derive, seed)
    return run(model, table, settings, output, plot, scheduler)


def decide(
    rule: Annotated[Path, argument("A rule that solve wrote.", "RULE.json")],
    scores: Annotated[Path, argument("A classifier's scores.", "SCORES")],
    cases: CaseOptions,
    reading: TableOptions,
    output: Annotated[Path | None, output_option("Write the decisions.")] = None,
    seed: Annotated[
        int | None,
        Option(help="Repeat the same lots; by default they are fresh.", metavar="N", min=0),
    ] = None,
    distribution: Annotated[
        bool, Option("--distribution", help="Write each option's probability, and draw no lots.")
    ] = False,
    confidence: Annotated[
        float, Option(help="With --truth: the level of the intervals.", metavar="LEVEL")
    ] = 0.95,
    logits: Logits = False,
    scheduler: Scheduler = None,
) -> Report:
    """Apply a saved rule to scores. With --truth, also report how it does."""
    from cpmlc.cli.decide import run
    from cpmlc.cli.scored import ScoreFile

    table = ScoreFile(scores, cases, reading, logits)
    return run(rule, table, output, seed, distribution, confidence, scheduler)
