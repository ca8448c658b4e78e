"""The arguments and the help of each command. These modules import nothing that is slow."""

from collections.abc import Callable

from cpmlc.cli.commands import decisions, examples, labels
from cpmlc.cli.report import Report

COMMANDS: list[Callable[..., Report]] = [
    decisions.solve,
    decisions.decide,
    labels.repair,
    labels.check,
    labels.verify,
    labels.mine,
    labels.consistent_scores,
    examples.models,
    examples.demo,
]
