"""The arguments and the help of each command. These modules import nothing that is slow."""

from collections.abc import Callable

from cpmlc.cli.commands import labels
from cpmlc.cli.report import Report

COMMANDS: list[Callable[..., Report]] = [
    labels.repair,
    labels.check,
    labels.verify,
    labels.mine,
    labels.consistent_scores,
]
