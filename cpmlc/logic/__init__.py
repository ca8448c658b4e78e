"""Label rules: the language, rule sets, checks of them, and mining.

The names here build rules from Python objects.
"""

from cpmlc.logic.formula import Label, at_least, at_most, exactly, excludes, matching

__all__ = ["Label", "at_least", "at_most", "exactly", "excludes", "matching"]
