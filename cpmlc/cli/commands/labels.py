"""The commands for label rules."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from cpmlc.cli.options import (
    CaseOptions,
    Jobs,
    Missing,
    RepairOptions,
    RuleOptions,
    Scheduler,
    TableOptions,
    argument,
    output_option,
)
from cpmlc.cli.report import Report
from cpmlc.errors import InputError


def repair(
    scores: Annotated[Path, argument("Scores, label sets, rankings or preferences.", "SCORES")],
    rules: RuleOptions,
    options: RepairOptions,
    reading: TableOptions,
    output: Annotated[Path | None, output_option("Write the repaired table.")] = None,
    report: Annotated[
        Path | None,
        Option(help="Explain every change: as text, or as a table by suffix.", metavar="FILE"),
    ] = None,
    rankings: Annotated[
        bool, Option("--rankings", help="Write each row's ranking in place of its labels.")
    ] = False,
    add_derived: Annotated[
        bool, Option("--add-derived", help="Give a wide output a column for each derived label.")
    ] = False,
    scheduler: Scheduler = None,
) -> Report:
    """Change each row as little as possible, so that it obeys the rules.

    Exits with 1 if the rules contradict each other, or if some row is left unrepaired.
    """
    from cpmlc.cli.repair import run

    return run(scores, rules, options, reading, output, report, rankings, add_derived, scheduler)


def check(
    rules: RuleOptions,
    reading: TableOptions,
    table: Annotated[Path | None, argument("Labels: 0, 1, or blank for unknown.", "LABELS")] = None,
    output: Annotated[Path | None, output_option("Write the labels with the cheapest fix.")] = None,
    report: Annotated[
        Path | None, Option(help="Write a table of the rows that break a rule.", metavar="FILE")
    ] = None,
    redundancy: Annotated[
        bool | None, Option(help="Look for redundant rules; by default only without a table.")
    ] = None,
    missing: Missing = None,
    scheduler: Scheduler = None,
) -> Report:
    """Check rules for faults, and rows of labels against them.

    Exits with 1 if the rules contradict each other, or if some row breaks them.
    """
    from cpmlc.cli.check import run

    return run(table, rules, reading, output, report, redundancy, missing, scheduler)


def verify(
    scores: Annotated[Path, argument("What the other program was given.", "SCORES")],
    candidate: Annotated[
        Path, argument("Its answers; with --model also a column or a saved rule.", "CANDIDATE")
    ],
    rules: RuleOptions,
    options: RepairOptions,
    cases: CaseOptions,
    reading: TableOptions,
    output: Annotated[Path | None, output_option("Write an optimal answer for each row.")] = None,
    report: Annotated[
        Path | None, Option(help="Write a table with each row's cost and gap.", metavar="FILE")
    ] = None,
    model: Annotated[
        Path | None,
        Option(help="Judge decisions, or a saved rule, by a model file.", metavar="MODEL.toml"),
    ] = None,
    scheduler: Scheduler = None,
) -> Report:
    """Judge another program's output against the optimum.

    Exits with 1 unless it is valid and optimal.
    """
    if model is not None:
        from cpmlc.cli import verify_decisions
        from cpmlc.cli.scored import ScoreFile

        given = replace(rules, derive=False), replace(options, logits=False), output, report
        if given != (RuleOptions(), RepairOptions(), None, None) or scheduler:
            raise InputError(
                "--model takes no --rules, --output, --report, --scheduler or options of repair."
            )
        table = ScoreFile(scores, cases, reading, options.logits)
        return verify_decisions.run(model, table, candidate, rules.derive)
    if not rules.rules:
        raise InputError("Name the rules with --rules, or a model file with --model.")
    if cases != CaseOptions():
        raise InputError("--truth, --groups and --sample-weight go with --model, not --rules.")
    from cpmlc.cli.verify import run

    return run(scores, candidate, rules, options, reading, output, report, scheduler)


def mine(
    table: Annotated[Path, argument("True labels: a table, or ARFF or LIBSVM data.", "LABELS")],
    reading: TableOptions,
    output: Annotated[Path | None, output_option("Write the rules.")] = None,
    min_support: Annotated[
        float, Option(help="The least share of rows with both body and head.", metavar="SHARE")
    ] = 0.1,
    min_confidence: Annotated[
        float, Option(help="The least share of the body's rows with the head.", metavar="SHARE")
    ] = 0.95,
    max_body: Annotated[int | None, Option(help="The most items in a body.", metavar="N")] = None,
    negations: Annotated[bool, Option(help="Whether 'not label' is an item.")] = True,
    every_rule: Annotated[bool, Option("--all", help="Keep rules that are not minimal.")] = False,
    drop_weakest: Annotated[
        bool, Option("--drop-weakest", help="Drop the weakest rules that force a label's value.")
    ] = False,
    xml: Annotated[Path | None, Option(help="Mulan's file of label names.", metavar="FILE")] = None,
) -> Report:
    """Find rules that hold in most rows of true labels."""
    from cpmlc.cli.mine import run

    return run(
        table,
        reading,
        output,
        xml,
        min_support=min_support,
        min_confidence=min_confidence,
        max_body=max_body,
        negations=negations,
        minimal=not every_rule,
        drop_weakest=drop_weakest,
    )


def consistent_scores(
    scores: Annotated[Path, argument("Scores on any scale.", "SCORES")],
    rules: RuleOptions,
    reading: TableOptions,
    output: Annotated[Path | None, output_option("Write the consistent scores.")] = None,
    digits: Annotated[
        int | None, Option(help="Round to this many decimals.", metavar="N", min=0, max=15)
    ] = None,
    add_derived: Annotated[
        bool, Option("--add-derived", help="Give a wide output a column for each derived label.")
    ] = False,
    missing: Missing = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> Report:
    """Find the nearest scores with no child above its parent."""
    from cpmlc.cli.consistent_scores import run

    return run(scores, rules, reading, output, digits, add_derived, missing, jobs, scheduler)
