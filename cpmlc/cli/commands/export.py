"""``cpmlc export``."""

from cpmlc.cli.commands.decide import load_rule
from cpmlc.cli.declarations import Export
from cpmlc.cli.inputs import assignments, split_names
from cpmlc.cli.report import Report
from cpmlc.decision.rule import DecisionRule
from cpmlc.errors import InputError
from cpmlc.files.output import whole_file


def run(command: Export) -> Report:
    """Print a saved rule as SQL, or write that to a file."""
    rule = load_rule(command.rule)
    if not isinstance(rule, DecisionRule):
        raise InputError(
            f"{command.rule} chooses label sets, and an SQL expression gives one decision. Use "
            "cpmlc decide, or read the rule's JSON."
        )
    columns, groups = (split_names(given) or None for given in (command.columns, command.groups))
    sql = rule.to_sql(columns, groups, assignments(command.quantities))
    if command.output:
        with whole_file(command.output) as file:
            file.write(sql + "\n")
    return Report([] if command.output else [sql], {"sql": sql})
