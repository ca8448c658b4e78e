"""Each command's arguments and help. Nothing slow is imported here, so that ``--help`` is quick.

A command is a dataclass: its docstring is the help, a field is a flag or a group of flags, and the
module of its name in `commands` runs it. A field that has the name of a parameter of the library
is what messages call that parameter.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from cpmlc.cli.options import (
    AddDerived,
    CaseOptions,
    Digits,
    Fixed,
    Heads,
    Jobs,
    Logits,
    MiningOptions,
    Missing,
    NameList,
    RepairOptions,
    RuleOptions,
    Scheduler,
    SolveOptions,
    TableOptions,
    argument,
    output_file,
)


@dataclass(frozen=True, kw_only=True)
class Solve:
    """Find the best rule that meets a model's constraints.

    Without --truth, the scores are taken as the true probabilities.

    Exits with 1 if the constraints cannot be met, and says which conflict.
    """

    model: Annotated[Path, argument("The objective and the constraints.", "MODEL.toml")]
    scores: Annotated[
        Path | None, argument("A classifier's scores, unless the model has densities.", "SCORES")
    ] = None
    output: Annotated[Path | None, output_file("Write the rule, as JSON.")] = None
    plot: Annotated[
        Path | None, output_file("Draw the rule: .png, .svg or .pdf.", "--plot", metavar="PICTURE")
    ] = None
    details: Annotated[
        bool, Option("--details", help="Print the whole rule, and the large tables.")
    ] = False
    options: SolveOptions
    priors: Annotated[
        list[str] | None,
        Option(help="With --truth: the classes' shares in use.", metavar="CLASS=SHARE,..."),
    ] = None
    cv: Annotated[
        int | None,
        Option(help="With --truth: also report what new rows will show.", metavar="FOLDS", min=2),
    ] = None
    solver: Annotated[
        Literal["auto", "lp", "decomposition"], Option(help="All are exact; auto is the fastest.")
    ] = "auto"
    resolution: Annotated[
        int | None, Option(help="For densities: cells per axis.", metavar="N")
    ] = None
    tolerance: Annotated[
        float | None, Option(help="For densities: refine to this error.", metavar="ERROR")
    ] = None
    derive: Annotated[
        bool, Option("--derive", help="The model's rules may name labels that SCORES lacks.")
    ] = False
    cases: CaseOptions
    reading: TableOptions
    logits: Logits = False
    scheduler: Scheduler = None


@dataclass(frozen=True, kw_only=True)
class Decide:
    """Apply a saved rule to scores. With --truth, also report how it does.

    With --check, exits with 1 if the rows show that a bound is broken for the population.
    """

    rule: Annotated[Path, argument("A rule that solve wrote.", "RULE.json")]
    scores: Annotated[Path, argument("A classifier's scores.", "SCORES")]
    output: Annotated[Path | None, output_file("Write the decisions.")] = None
    random_state: Annotated[
        int | None,
        Option("--seed", help="Repeat the same random draws in each run.", metavar="N", min=0),
    ] = None
    keys: Annotated[
        str | None,
        Option(help="Ids that alone settle each row's random draw.", metavar="COLUMN|FILE"),
    ] = None
    check: Annotated[
        bool, Option("--check", help="With --truth: exit with 1 if a bound is shown broken.")
    ] = False
    distribution: Annotated[
        bool, Option("--distribution", help="Write each option's probability, and draw nothing.")
    ] = False
    confidence: Annotated[
        float, Option(help="With --truth: the level of the intervals.", metavar="LEVEL")
    ] = 0.95
    cases: CaseOptions
    reading: TableOptions
    logits: Logits = False
    scheduler: Scheduler = None


@dataclass(frozen=True, kw_only=True)
class Export:
    """Print a saved rule as one SQL expression that gives the decision's name."""

    rule: Annotated[Path, argument("A rule that draws nothing at random.", "RULE.json")]
    output: Annotated[Path | None, output_file("Write the SQL.")] = None
    columns: Annotated[
        list[str] | None,
        Option(help="The score columns in class order; by default the classes.", metavar="NAMES"),
    ] = None
    groups: Annotated[
        list[str] | None,
        Option("--groups", "--group", help="The groups' columns.", metavar="NAMES"),
    ] = None
    quantities: Annotated[
        list[str] | None,
        Option("--quantity", help="A quantity's column, if not its name.", metavar="NAME=COLUMN"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Repair:
    """Change each row as little as possible, so that it obeys the rules.

    Exits with 1 if the rules contradict each other, or if some row is left unrepaired.
    """

    scores: Annotated[Path, argument("Scores, label sets, rankings or preferences.", "SCORES")]
    output: Annotated[Path | None, output_file("Write the repaired table.")] = None
    report: Annotated[
        Path | None,
        output_file("Explain every change: as text, or as a table by suffix.", "--report"),
    ] = None
    rankings: Annotated[
        bool, Option("--rankings", help="Write each row's ranking in place of its labels.")
    ] = False
    most_specific: Annotated[
        bool,
        Option("--most-specific", help="Leave out each label that another chosen one implies."),
    ] = False
    add_derived: AddDerived = False
    rule_options: RuleOptions
    options: RepairOptions
    reading: TableOptions
    scheduler: Scheduler = None


@dataclass(frozen=True, kw_only=True)
class Marginals:
    """Give each label's exact probability under the rules, or the most probable sets.

    Exits with 1 if the rules contradict each other, or if some row's fixed cells break them.
    """

    scores: Annotated[Path, argument("A classifier's scores.", "SCORES")]
    output: Annotated[Path | None, output_file("Write the probabilities.")] = None
    k: Annotated[
        int | None,
        Option("--top", help="Write each row's K most probable sets instead.", metavar="K", min=1),
    ] = None
    fit: Annotated[
        Path | None,
        Option(help="First fit to these scores, of rows with --truth.", metavar="SCORES"),
    ] = None
    truth: Annotated[
        str | None,
        Option(help="Their true sets: a column, a file, or FILE:COLUMN.", metavar="COLUMN|FILE"),
    ] = None
    random_state: Annotated[
        int, Option("--seed", help="With --fit: seeds the folds.", metavar="N", min=0)
    ] = 0
    save: Annotated[Path | None, output_file("Write the model, as JSON.", "--save")] = None
    model: Annotated[
        Path | None, Option(help="Use a saved model, with its rules.", metavar="MODEL.json")
    ] = None
    digits: Digits = None
    rule_options: RuleOptions
    heads: Heads = None
    fixed: Fixed = None
    reading: TableOptions
    missing: Annotated[
        Literal["free", "zero"] | None,
        Option(help="No score is no evidence, or is 0. By default a blank is free, unlisted is 0."),
    ] = None
    logits: Logits = False
    scheduler: Scheduler = None


@dataclass(frozen=True, kw_only=True)
class Check:
    """Check rules for faults, and rows of labels against them.

    Exits with 1 if the rules contradict each other, or if some row breaks them.
    """

    table: Annotated[Path | None, argument("Labels: 0, 1, or blank for unknown.", "LABELS")] = None
    output: Annotated[Path | None, output_file("Write the labels with the cheapest fix.")] = None
    report: Annotated[
        Path | None, output_file("Write a table of the rows that break a rule.", "--report")
    ] = None
    redundancy: Annotated[
        bool | None, Option(help="Look for redundant rules; by default only without a table.")
    ] = None
    rule_options: RuleOptions
    reading: TableOptions
    missing: Missing = None
    scheduler: Scheduler = None


@dataclass(frozen=True, kw_only=True)
class Verify:
    """Judge another program's output against the optimum.

    Exits with 1 unless it is valid and optimal.
    """

    scores: Annotated[Path, argument("What the other program was given.", "SCORES")]
    candidate: Annotated[
        Path, argument("Its answers; with --model also a column or a saved rule.", "CANDIDATE")
    ]
    output: Annotated[Path | None, output_file("Write an optimal answer for each row.")] = None
    report: Annotated[
        Path | None, output_file("Write a table with each row's cost and gap.", "--report")
    ] = None
    model: Annotated[
        Path | None,
        Option(help="Judge decisions, or a saved rule, by a model file.", metavar="MODEL.toml"),
    ] = None
    rule_options: RuleOptions
    options: RepairOptions
    cases: CaseOptions
    reading: TableOptions
    scheduler: Scheduler = None


@dataclass(frozen=True, kw_only=True)
class Mine:
    """Find rules that hold in most rows of true labels."""

    table: Annotated[Path, argument("True labels: a table, or ARFF or LIBSVM data.", "LABELS")]
    output: Annotated[Path | None, output_file("Write the rules.")] = None
    options: MiningOptions
    xml: Annotated[Path | None, Option(help="Mulan's file of label names.", metavar="FILE")] = None
    reading: TableOptions


@dataclass(frozen=True, kw_only=True)
class ConsistentScores:
    """Find the nearest scores with no child above its parent."""

    scores: Annotated[Path, argument("Scores on any scale.", "SCORES")]
    output: Annotated[Path | None, output_file("Write the consistent scores.")] = None
    digits: Digits = None
    add_derived: AddDerived = False
    rule_options: RuleOptions
    reading: TableOptions
    missing: Missing = None
    n_jobs: Jobs = None
    scheduler: Scheduler = None


@dataclass(frozen=True, kw_only=True)
class Models:
    """List the ready model and rule files, print some, or copy them out."""

    names: Annotated[
        NameList, argument("The files to print or copy; by default all.", "NAME...")
    ] = None
    copy: Annotated[
        Path | None, Option("--copy", "-o", help="Copy them into a folder.", metavar="FOLDER")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Demo:
    """Run both jobs on the first paper's example and on handwritten digits."""

    folder: Annotated[Path, argument("Where the files go.", "FOLDER")] = Path("cpmlc-demo")


@dataclass(frozen=True, kw_only=True)
class Compile:
    """Compile every kernel now, as for an image or a server, so that no later run waits."""


COMMANDS: dict[str, type] = {
    "solve": Solve,
    "decide": Decide,
    "export": Export,
    "repair": Repair,
    "marginals": Marginals,
    "check": Check,
    "verify": Verify,
    "mine": Mine,
    "consistent-scores": ConsistentScores,
    "models": Models,
    "demo": Demo,
    "compile": Compile,
}
