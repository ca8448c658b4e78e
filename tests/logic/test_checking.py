"""Conflicts, constant labels, redundancy and explanations, against truth tables."""

import itertools

import numpy as np
import pytest

from cpmlc import InfeasibleError, RuleSet, check_rules
from cpmlc.logic import at_least, at_most, search
from cpmlc.logic.conflicts import forcing_chains, require_satisfiable
from tests.logic.oracles import NAMES, all_sets, random_formula, truth_table

SETS = all_sets()


@pytest.fixture(params=["search", "cpsat"])
def seeds(request, monkeypatch):
    """Seeds for the compiled search, and fewer for CP-SAT alone."""
    if request.param == "search":
        return range(200)
    monkeypatch.setattr(search, "search", lambda *arguments: (search.GAVE_UP, 0))
    return range(15)


def random_rules(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 7)
    rules = RuleSet({f"r{n}": random_formula(rng, depth=2) for n in range(count)})
    return rules, dict(zip(rules, truth_table(rules).T, strict=True))


def assert_minimal_refutation(conditions, rows):
    """No label set among the rows meets all conditions, but without any one some does."""
    assert not np.all([rows, *conditions], axis=0).any()
    for fewer in itertools.combinations(conditions, len(conditions) - 1) if conditions else ():
        assert np.all([rows, *fewer], axis=0).any()


def test_every_finding_is_complete_sufficient_and_minimal(seeds):
    kinds = set()
    for seed in seeds:
        rules, truth = random_rules(seed)
        valid = np.all(list(truth.values()), axis=0)
        report = check_rules(rules, NAMES)
        kinds |= {kind for kind in ("conflict", "never_on", "redundant") if getattr(report, kind)}
        assert report.satisfiable == valid.any()
        if report.conflict:
            assert_minimal_refutation([truth[rule] for rule in report.conflict], np.ones(64, bool))
            continue
        for on, found in ((True, report.never_on), (False, report.never_off)):
            assert list(found) == list(np.array(NAMES)[(SETS[valid] != on).all(axis=0)])
            for label, reason in found.items():
                rows = SETS[:, NAMES.index(label)] == on
                assert_minimal_refutation([truth[rule] for rule in reason], rows)
        for rule, reason in report.redundant:
            assert_minimal_refutation([truth[other] for other in reason], ~truth[rule])
        kept = [truth[rule] for rule in rules if rule not in dict(report.redundant)]
        for fewer in itertools.combinations(kept, len(kept) - 1) if kept else ():
            assert np.all([~valid, *fewer], axis=0).any()
        assert not np.all([~valid, *kept], axis=0).any()
    assert len(kinds) == 3


def test_a_forcing_chain_is_sufficient_and_minimal(seeds):
    forced = 0
    for seed in seeds:
        rules, truth = random_rules(seed)
        row = SETS[seed % 64]
        assumed = dict(enumerate(row[:4].tolist()))
        denied = SETS[:, 5] != row[5]
        chain = forcing_chains(rules.bind(NAMES), assumed, {5: row[5]}).get(5)
        if chain is None:
            assert np.all([denied, (SETS[:, :4] == row[:4]).all(1), *truth.values()], axis=0).any()
            continue
        forced += 1
        premises = [SETS[:, label] == on for label, on in chain.premises.items()]
        assert chain.premises.items() <= assumed.items()
        assert_minimal_refutation([truth[rule] for rule in chain.rules] + premises, denied)
    assert forced


def test_a_chain_reads_from_premise_to_conclusion():
    rules = RuleSet.parse("b -> c\nc -> d\na -> b\nx -> d")
    bound = rules.bind(["a", "b", "c", "d", "x"])
    chain = forcing_chains(bound, {0: True, 4: False}, {3: True})[3]
    assert [rule.name for rule in chain.rules] == ["a -> b", "b -> c", "c -> d"]


def test_contradictory_rules_are_named_with_their_lines():
    rules = RuleSet.parse("x or y\nneeds: a -> b\na\nnever: not b", "f")
    with pytest.raises(
        InfeasibleError, match=r"3 rules contradict.*\n  needs: a -> b  \(f:2\)"
    ) as e:
        require_satisfiable(rules.bind())
    assert e.value.conflict == ["needs", "a", "never"]


def test_a_conflict_too_hard_for_the_search_is_still_found():
    names = [f"x{n}" for n in range(40)]
    rules = RuleSet({"few": at_most(19, names), "idle": "x0 or y", "many": at_least(20, names[1:])})
    assert [rule.name for rule in check_rules(rules).conflict] == ["few", "many"]


def test_a_star_stands_for_more_labels_than_the_rules_name():
    report = check_rules("none excludes *\nat least 1 of (*)\nat most 3 of (*)")
    assert str(report) == "Rules: 3. They can all hold together."
    assert list(check_rules("at least 1 of (*)", labels=["a"]).never_off) == ["a"]
