"""Marginals by PySDD, which shares only the rules' encoding with the package's own circuits."""

import numpy as np
from pysdd.sdd import SddManager, SddNode

from cpmlc import RuleSet


class Sdd:
    """The sentential decision diagram of rules that are clauses and plain counts."""

    def __init__(self, rules: RuleSet) -> None:
        encoding = rules.bind().encoding
        statements = encoding.constraints
        assert not len(encoding.gates) and (statements.weights == 1).all()
        self._labels = range(1, len(encoding.labels) + 1)
        self._manager = SddManager(len(self._labels), auto_gc_and_minimize=True)
        self._root = self._manager.true()
        for at, need in enumerate(statements.need.tolist()):
            self._root &= self._at_least(need, statements.literals_of(at).tolist())
        self._manager.auto_gc_and_minimize_off()
        self._counter = self._root.wmc(log_mode=False)

    def _at_least(self, need: int, literals: list[int]) -> SddNode:
        if need == 1:
            clause = self._manager.false()
            for literal in literals:
                clause |= self._manager.literal(literal)
            return clause
        # Entry k says that at most k of the literals so far are false.
        failing = [self._manager.true()] * (len(literals) - need + 1)
        for holds in map(self._manager.literal, literals):
            fewer = [self._manager.false(), *failing]
            failing = [one & holds | other for one, other in zip(failing, fewer, strict=False)]
        return failing[-1]

    def marginals(self, scores: np.ndarray) -> np.ndarray:
        """Rows × labels, for independent labels that are conditioned on the rules."""
        found = np.empty(scores.shape)
        for row, chances in enumerate(scores):
            self._counter.set_literal_weights_from_array(np.append(1 - chances[::-1], chances))
            self._counter.propagate()
            found[row] = [self._counter.literal_pr(label) for label in self._labels]
        return found
