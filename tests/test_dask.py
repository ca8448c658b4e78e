"""Dask gives the results of a single process, on a real cluster, also when a worker dies."""

import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cpmlc
from cpmlc.cli import main

dask = pytest.importorskip("dask")
da, dd, distributed = map(pytest.importorskip, ["dask.array", "dask.dataframe", "distributed"])

pytestmark = pytest.mark.xdist_group("cluster")

NAMES = ["a", "b", "c"]
RULES = "a -> b\nb excludes c"
RANDOM = np.random.default_rng(0)
# Few distinct scores, so that rules have to draw lots.
SCORES = pd.DataFrame(RANDOM.integers(1, 5, (3000, 3)) / 5, columns=NAMES)
GROUPS = RANDOM.choice(["x", "y"], 3000)
TARGETS = ["miss(a)[*] <= 0.1", "error <= 0.3"]
PROBLEM = cpmlc.DecisionProblem(NAMES, "reject", "error + reject", subject_to=TARGETS)
MODEL = f"""
classes = {NAMES}
options = "reject"
minimize = "error + reject"
subject_to = {TARGETS}
"""
CHUNKS = ((700, 0, 1, 1299, 1000), (2, 1))


@pytest.fixture(scope="module")
def address():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def client(address):
    with distributed.Client(address) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture(scope="module")
def solution():
    return PROBLEM.solve(cpmlc.Cells.from_scores(SCORES, groups=GROUPS))


@pytest.fixture
def doom_a_worker(client, tmp_path):
    """End abruptly the first worker to finish some tasks, and check afterwards that one did."""
    grave = tmp_path / "grave"

    def install(tasks, dask_worker):
        class Fuse(distributed.WorkerPlugin):
            left = tasks

            def transition(self, key, start, finish, **details):
                self.left -= start == "executing"
                if self.left <= 0:
                    with suppress(FileExistsError):
                        grave.mkdir()
                        os._exit(1)

        dask_worker.plugins["fuse"] = Fuse()

    yield lambda tasks: client.run(install, tasks)
    assert grave.exists()


def test_nothing_is_computed_until_it_is_asked_for(solution):
    def refuse(*arguments, **options):
        raise AssertionError("computed")

    for lazy in (da.from_array(SCORES.to_numpy(), CHUNKS), dd.from_pandas(SCORES, 4)):
        with dask.config.set(scheduler=refuse):
            results = [
                *cpmlc.repair(lazy, RULES, labels=NAMES),
                cpmlc.LabelModel(RULES, NAMES).marginals(lazy),
                solution.rule.decide(lazy, GROUPS, random_state=1),
                solution.rule.distribution(lazy, GROUPS),
            ]
            assert all(map(dask.is_dask_collection, results))
            with pytest.raises(cpmlc.InputError, match="names 'd'"):
                cpmlc.repair(lazy, "a -> d", labels=NAMES)


def test_lazy_marginals_and_heads_equal_one_call(client):
    lazy, model = da.from_array(SCORES.to_numpy(), CHUNKS), cpmlc.LabelModel(RULES, NAMES)
    found = model.marginals(lazy, fixed=["a"]).compute()
    np.testing.assert_array_equal(found, model.marginals(SCORES, fixed=["a"]))
    repaired = cpmlc.repair(lazy, RULES, labels=NAMES, heads=[["a", "c"]]).relevant.compute()
    assert (repaired == cpmlc.repair(SCORES, RULES, heads=[["a", "c"]]).relevant).all(axis=None)


def test_lazy_repair_equals_one_call(client):
    fixed = np.random.default_rng(1).random(SCORES.shape) < [0.3, 0, 0]
    expected = cpmlc.repair(SCORES, RULES, fixed=fixed)
    array = da.from_array(SCORES.to_numpy(), CHUNKS)
    for lazy, mask in ((array, da.from_array(fixed, 500)), (dd.from_pandas(SCORES, 4), fixed)):
        found = cpmlc.repair(lazy, RULES, labels=NAMES, fixed=mask).compute()
        assert np.array_equal(found.relevant, expected.relevant)
        assert np.array_equal(found.cost, expected.cost)
        assert np.array_equal(found.status, expected.status)
    assert found.relevant.equals(expected.relevant)


def test_lazy_decisions_equal_one_call(client, solution):
    joint = cpmlc.MultilabelProblem(RULES, subject_to="recall(a)[*] >= 0.77")
    frame = dd.from_pandas(SCORES.assign(group=GROUPS), 4)
    inputs = [(frame[NAMES], frame.group), (da.from_array(SCORES.to_numpy(), CHUNKS), GROUPS)]
    for rule in (solution.rule, joint.solve(SCORES, groups=GROUPS).rule):
        decided, shares = rule.decide(SCORES, GROUPS, 7), rule.distribution(SCORES, GROUPS)
        assert not np.array_equal(decided, rule.decide(SCORES, GROUPS, 8))
        for lazy, groups in inputs:
            assert np.array_equal(rule.decide(lazy, groups, 7).compute(), decided)
            assert np.allclose(rule.distribution(lazy, groups).compute(), shares)
        unseeded = rule.decide(*inputs[1])
        assert np.array_equal(unseeded.compute(), unseeded.compute())


def test_a_solve_on_the_workers_survives_the_loss_of_one(doom_a_worker, solution):
    doom_a_worker(tasks=60)
    found = PROBLEM.solve(cpmlc.Cells.from_scores(dd.from_pandas(SCORES, 4), groups=GROUPS))
    assert (found.status, found.objective) == ("optimal", pytest.approx(solution.objective))


def test_a_lazy_repair_survives_the_loss_of_a_worker(doom_a_worker):
    doom_a_worker(tasks=8)
    found = cpmlc.repair(dd.from_pandas(SCORES, 30), RULES).relevant.compute()
    assert found.equals(cpmlc.repair(SCORES, RULES).relevant)


def test_commands_on_a_cluster_equal_those_on_one_process(
    doom_a_worker, address, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    table = SCORES.assign(group=GROUPS, id=[f"r{n}" for n in range(3000)])
    Path("parts").mkdir()
    for part in range(20):
        table[150 * part : 150 * (part + 1)].to_parquet(f"parts/part.{part}.parquet", index=False)
    table.to_csv("scores.csv", index=False)
    Path("abc.rules").write_text(RULES)
    Path("model.toml").write_text(MODEL)

    def facts(command, *more):
        assert main([*command.split(), *more, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    solve = "solve model.toml parts --groups group -o rule.json"
    there = facts(solve, "--scheduler", address)
    assert there["objective"] == pytest.approx(facts(solve)["objective"])
    doom_a_worker(tasks=4)
    for command in (
        "repair parts --rules abc.rules -o out.csv",
        "marginals parts --rules abc.rules --top 2 -o out.csv",
        "decide rule.json parts --groups group --seed 3 -o out.csv",
        "decide rule.json scores.csv --groups group --seed 3 -o out.csv",
    ):
        here = facts(command), Path("out.csv").read_text()
        assert (facts(command, "--scheduler", address), Path("out.csv").read_text()) == here
