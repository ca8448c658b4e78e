"""The options that several commands share, and the groups that a command takes as one field.

The fields of `SolveOptions`, `RepairOptions` and `MiningOptions` go to the library by their names,
so a new parameter there needs only a new field here.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from cpmlc.files.output import STANDARD_OUTPUT


def option(panel: str, help: str, *names: str, metavar: str | None = None) -> object:
    """An option that ``--help`` lists under the heading ``panel``."""
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel)


def argument(help: str, metavar: str) -> object:
    """A positional argument."""
    return typer.Argument(help=help, metavar=metavar, show_default=False)


def output_file(help: str, *names: str, metavar: str = "FILE") -> object:
    """An option that names a file to write, by default ``-o``. That can then be no input."""
    names = names or ("--output", "-o")
    return typer.Option(*names, help=help, metavar=f"{metavar}|-", callback=output_path)


def output_path(given: Path | None) -> Path | None:
    """An output's name, where ``-`` is standard output."""
    return STANDARD_OUTPUT if str(given) == "-" else given


NameList = list[str] | None

_TABLE, _RULES, _REPAIR, _CASES = "Reading tables", "Rules", "Repair", "Rows"
_TAXONOMY = "Reading a taxonomy whose headings or keys do not tell"

Missing = Annotated[
    Literal["free", "zero"] | None,
    option(_TABLE, "A label with no score is free to turn on (the default), or counts as 0."),
]
Logits = Annotated[bool, option(_TABLE, "The scores are logits.", "--logits")]
Heads = Annotated[
    NameList,
    option(
        _RULES,
        "The labels of one softmax: a,b,c or a pattern. Repeat it for each.",
        "--heads",
        "--head",
        metavar="NAMES",
    ),
]
Fixed = Annotated[
    NameList,
    option(
        _RULES,
        "What must not change: labels, or a table with 1 in each fixed cell.",
        metavar="NAMES|FILE",
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(help="Work on the Dask cluster at this address.", metavar="ADDRESS"),
]
Jobs = Annotated[
    int | None, typer.Option("--jobs", help="Threads; by default one per core.", metavar="N")
]
Digits = Annotated[
    int | None, typer.Option(help="Round to this many decimals.", metavar="N", min=0, max=15)
]
AddDerived = Annotated[
    bool, typer.Option("--add-derived", help="Give a wide output a column for each derived label.")
]


@dataclass(frozen=True)
class CommonOptions:
    """What every command takes."""

    encoding: Annotated[
        str | None,
        typer.Option(help="Of text files that are not UTF-8, such as cp1251.", metavar="NAME"),
    ] = None
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the report as one JSON object.")
    ] = False


@dataclass(frozen=True)
class TableOptions:
    """How to read a table, where its content leaves that open."""

    labels: Annotated[
        NameList,
        option(
            _TABLE,
            "The label columns, or names for columns that have none: a,b,c or a file of names.",
            metavar="NAMES",
        ),
    ] = None
    columns: Annotated[
        NameList,
        option(
            _TABLE,
            "The columns to read: those of values; LABEL,SCORE if long; the one with the lists.",
            metavar="NAMES",
        ),
    ] = None
    ignore: Annotated[
        NameList, option(_TABLE, "Columns that are no labels, and pass through.", metavar="NAMES")
    ] = None
    ids: Annotated[
        NameList, option(_TABLE, "The columns that identify a row.", "--id", metavar="NAMES")
    ] = None
    shape: Annotated[
        Literal["wide", "long", "lists"] | None, option(_TABLE, "By default the content tells.")
    ] = None
    header: Annotated[
        bool | None,
        option(_TABLE, "Whether the first row names the columns.", "--header/--no-header"),
    ] = None
    sheet: Annotated[str | None, option(_TABLE, "A workbook's sheet.", metavar="TITLE")] = None
    unknown: Annotated[
        NameList,
        option(_TABLE, "What stands for an unknown label, beside a blank: -1.", metavar="VALUES"),
    ] = None


@dataclass(frozen=True)
class TaxonomyOptions:
    """Where a taxonomy's file has what."""

    child: Annotated[
        str | None, option(_TAXONOMY, "The column of a label, or its key.", metavar="NAME")
    ] = None
    parent: Annotated[
        str | None, option(_TAXONOMY, "The column of its parent.", metavar="NAME")
    ] = None
    name: Annotated[
        str | None,
        option(_TAXONOMY, "The column or key of a name beside its id.", "--name", metavar="NAME"),
    ] = None
    levels: Annotated[
        NameList, option(_TAXONOMY, "The columns of a path, from the top down.", metavar="NAMES")
    ] = None
    children: Annotated[
        NameList, option(_TAXONOMY, "In JSON, the keys of a node's children.", metavar="NAMES")
    ] = None
    rules_sheet: Annotated[
        str | None, option(_TAXONOMY, "The sheet of a workbook.", metavar="TITLE")
    ] = None


@dataclass(frozen=True)
class RuleOptions:
    """Which rules to read, and how."""

    rules: Annotated[
        list[Path] | None,
        option(_RULES, "Rules or a hierarchy. Repeat it to combine files.", metavar="FILE"),
    ] = None
    rules_format: Annotated[
        str | None,
        option(
            _RULES,
            "rules, dimacs, pishield, obo, edges, children, paths, json, rdf, clus or mulan. By "
            "default each file tells.",
            metavar="FORMAT",
        ),
    ] = None
    rule_labels: Annotated[
        NameList,
        option(_RULES, "Names for the numbers in DIMACS and PiShield files.", metavar="NAMES"),
    ] = None
    relations: Annotated[
        NameList, option(_RULES, "What to follow in a hierarchy: is_a,part_of.", metavar="NAMES")
    ] = None
    exclusive_siblings: Annotated[
        bool, option(_RULES, "At most one child of each parent is on.", "--exclusive-siblings")
    ] = False
    parent_needs_child: Annotated[
        bool, option(_RULES, "A parent is on only with a child.", "--parent-needs-child")
    ] = False
    derive: Annotated[
        bool, option(_RULES, "The rules may name labels that the table lacks.", "--derive")
    ] = False
    taxonomy: TaxonomyOptions = TaxonomyOptions()


def _per_row(help: str, *names: str) -> object:
    return option(
        _CASES, f"{help}: a column, a file, or FILE:COLUMN.", *names, metavar="COLUMN|FILE"
    )


@dataclass(frozen=True)
class CaseOptions:
    """What else is known of the rows that a model is solved on, or a rule applied to."""

    truth: Annotated[str | None, _per_row("The true classes or label sets")] = None
    groups: Annotated[
        NameList, _per_row("Each row's group; several make joint groups", "--groups", "--group")
    ] = None
    sample_weight: Annotated[str | None, _per_row("How much each row counts")] = None
    clusters: Annotated[str | None, _per_row("With --truth, the id of each row's cluster")] = None
    quantities: Annotated[
        NameList,
        option(
            _CASES,
            "Where a quantity of the model is, if not in the column of its name.",
            "--quantity",
            metavar="NAME=COLUMN|FILE",
        ),
    ] = None


@dataclass(frozen=True)
class SolveOptions:
    """The arguments of ``solve`` that `DecisionProblem` and `MultilabelProblem` share."""

    confidence: Annotated[
        str | None,
        typer.Option(
            help="With --truth: how surely the constraints hold on new rows, or on average.",
            metavar="0.95|mean",
        ),
    ] = None
    guarantee: Annotated[
        Literal["exact", "approximate"] | None,
        typer.Option(help="With --confidence: proved at every size (the default), or cheaper."),
    ] = None
    randomize: Annotated[bool, typer.Option(help="Whether the rule may make random draws.")] = True
    family: Annotated[
        Literal["auto", "thresholds", "costs"] | None,
        typer.Option(
            help="With --truth: a threshold for each class or label, or calibrated costs."
        ),
    ] = None
    time_limit: Annotated[
        float | None,
        typer.Option(help="End the search then, with the best rule so far.", metavar="SECONDS"),
    ] = None
    random_state: Annotated[
        int,
        typer.Option("--seed", help="With --truth: seeds the splits of rows.", metavar="N", min=0),
    ] = 0


def _per_label(help: str) -> object:
    return option(_REPAIR, f"{help}: a number, LABEL=NUMBER,... or a file.", metavar="VALUES")


@dataclass(frozen=True)
class RepairOptions:
    """The arguments of `repair`: what a change costs, and how the cheapest is found."""

    objective: Annotated[
        Literal["likelihood", "flips", "nls", "ps"] | None,
        option(_REPAIR, "By default likelihood for scores, flips for 0 and 1, and else nls."),
    ] = None
    solver: Annotated[
        Literal["auto", "cpsat", "bfs"], option(_REPAIR, "All are exact; auto is the fastest.")
    ] = "auto"
    threshold: Annotated[NameList, _per_label("A label starts on above this, by default 0.5")] = (
        None
    )
    weights: Annotated[NameList, _per_label("The weight of changing a label")] = None
    weights_on: Annotated[NameList, _per_label("The weight of turning a label on")] = None
    weights_off: Annotated[NameList, _per_label("The weight of turning a label off")] = None
    fixed: Fixed = None
    heads: Heads = None
    time_limit: Annotated[
        float | None, option(_REPAIR, "The most time for each row.", metavar="SECONDS")
    ] = None
    node_limit: Annotated[
        int | None, option(_REPAIR, "The most states that bfs visits for a row.", metavar="N")
    ] = None
    random_state: Annotated[
        int, option(_REPAIR, "Seeds the choice among tied rankings.", "--seed", metavar="N")
    ] = 0
    missing: Missing = None
    logits: Logits = False
    n_jobs: Jobs = None


@dataclass(frozen=True)
class MiningOptions:
    """The arguments of `mine`."""

    min_support: Annotated[
        float, typer.Option(help="The least share of rows with body and head.", metavar="SHARE")
    ] = 0.1
    min_confidence: Annotated[
        float,
        typer.Option(help="The least share of the body's rows with the head.", metavar="SHARE"),
    ] = 0.95
    max_body: Annotated[int | None, typer.Option(help="The most items in a body.", metavar="N")] = (
        None
    )
    negations: Annotated[bool, typer.Option(help="Whether 'not label' is an item.")] = True
    minimal: Annotated[
        bool, typer.Option("--minimal/--all", help="Whether to keep only the minimal rules.")
    ] = True
    drop_weakest: Annotated[
        bool,
        typer.Option("--drop-weakest", help="Drop the weakest rules that force a label's value."),
    ] = False
