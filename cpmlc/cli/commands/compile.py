"""``cpmlc compile``: small jobs that reach every kernel, so that numba's cache has them all."""

from time import perf_counter

import numpy as np
from scipy.sparse import csr_array

import cpmlc
from cpmlc import kernels
from cpmlc.cli.declarations import Compile
from cpmlc.cli.report import Report, progress

# Enough classes or labels for the methods that only large problems get.
_MANY = 600


def run(command: Compile) -> Report:
    """Run each job with the interpreter switched off."""
    start, generator = perf_counter(), np.random.default_rng(0)
    earlier, kernels.interpreter_seconds = kernels.interpreter_seconds, 0
    try:
        for job in (_decisions, _label_sets, _hierarchies, _rankings, _probabilities):
            with progress(f"Compiling for {job.__name__.replace('_', ' ').strip()}"):
                job(generator)
    finally:
        kernels.interpreter_seconds = earlier
    seconds = perf_counter() - start
    return Report([f"The kernels are ready, after {seconds:.0f} s."], {"seconds": seconds})


def _decisions(generator: np.random.Generator) -> None:
    for classes, options, cost in (
        (3, "reject", "reject"),
        (24, "reject", "reject"),
        (24, "reject", "reject + P(decide=0, true=1)"),
        (20, "subsets", "size"),
    ):
        problem = cpmlc.DecisionProblem(range(classes), options, cost, subject_to="miss(*) <= 0.3")
        scores = generator.dirichlet([0.2] * classes, 400)
        truth = np.argmax(scores + 0.3 * generator.random(scores.shape), axis=1)
        for y in None, truth:
            for groups in None, np.arange(len(truth)) % 2:
                problem.solve(cpmlc.Cells.from_scores(scores, y, groups))


def _label_sets(generator: np.random.Generator) -> None:
    rules = cpmlc.RuleSet("a or b -> c\nat most 2 of (*)", labels=list("abcde"))
    scores = generator.random((200_000, 5))
    for _ in range(2):  # The second finds a circuit of the rules ready.
        cpmlc.repair(scores, rules)
    cpmlc.repair(scores[:50], rules, fixed=["a"]).explain(0)
    cpmlc.check_rules(rules)
    cpmlc.Repairer(rules, rules.labels)(scores[0])
    cpmlc.MultilabelProblem(rules, subject_to="recall(a) >= 0.6").solve(scores[:400])


def _hierarchies(generator: np.random.Generator) -> None:
    tree = [(node, node // 3) for node in range(1, _MANY)]
    for edges in tree, [*tree, *((node, node // 4) for node in range(1, _MANY))]:
        rules = cpmlc.RuleSet.from_edges(edges)
        scores = generator.random((4, _MANY))
        for each in scores, csr_array(scores * (scores > 0.9)):
            cpmlc.repair(each, rules, labels=rules.labels)
            cpmlc.consistent_scores(each, rules, labels=rules.labels)


def _rankings(generator: np.random.Generator) -> None:
    preferences = cpmlc.Preferences(generator.random((20, 15)) < 0.5, list("abcde"))
    for objective in "nls", "ps":
        cpmlc.repair(preferences, "a or b -> c\nat most 2 of (*)", objective).optima(0)


def _probabilities(generator: np.random.Generator) -> None:
    model, logits = cpmlc.LabelModel("a -> b", list("abc")), generator.normal(size=(4, 3))
    for each in logits, 1e4 * logits:  # The large ones overflow, and are summed as logarithms.
        model.marginals(each, logits=True)
        model.top_k(each, 2, logits=True)
        model.sample(each, 1, 0, logits=True)
