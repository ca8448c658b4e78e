"""Exported models, solved again by HiGHS and by PySAT."""

import cvxpy as cp
import highspy
import numpy as np
import pytest
from ortools.sat.python import cp_model
from pysat.examples.rc2 import RC2
from pysat.formula import WCNF

import cpmlc
from cpmlc.open_models import wcnf
from tests.repairing.problems import random_problem

ODD = ["info", "nan", "e1", "end", "free", "2 a", "2-a", "a\nb", "猫", "狗", "x:y", "\\", "st", "$"]
ODD += ["MARKER", "RHS", "a" * 300, "a" * 301, "E", "Bounds", "'", ".5"]


def by_highs(path):
    """The optimum of a file, or None, and the model that was read."""
    model = highspy.Highs()
    for name, value in {"output_flag": False, "mip_rel_gap": 0, "mip_abs_gap": 0}.items():
        model.setOptionValue(name, value)
    assert model.readModel(str(path)) != highspy.HighsStatus.kError
    model.run()
    solved = model.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return model.getObjectiveValue() if solved else None, model.getLp()


def by_pysat(path):
    formula = WCNF(from_file=str(path))
    offset, _, _, _, scale = formula.comments[0].split()[3:]
    with RC2(formula) as solver:
        return None if solver.compute() is None else float(offset) + solver.cost / float(scale)


def assert_exports_agree(model, folder, suffixes=("lp", "mps", "wcnf"), **additions):
    expected = model.solve(**additions).objective
    for suffix in suffixes:
        model.save(path := folder / f"model.{suffix}", **additions)
        found = by_pysat(path) if suffix == "wcnf" else by_highs(path)[0]
        assert found == (None if expected is None else pytest.approx(expected, abs=1e-6)), suffix


@pytest.mark.parametrize("suffix", ["lp", "mps"])
def test_a_linear_model_keeps_its_optimum_and_its_names(tmp_path, suffix):
    cells = cpmlc.Cells.from_scores(np.random.default_rng(0).dirichlet([1, 1], 12))
    problem = cpmlc.DecisionProblem(["ill", "fine"], "reject", subject_to="reject <= 0.3")
    model, spare = problem.model(cells), cp.Variable(name="spare", bounds=[-1, 2])
    added = {"desk": model.shares[:2, 2] == 0, "near": cp.abs(model.cost - spare) <= 0.5}
    for more in ({}, {"maximize": 3 - model.cost + spare}, {"minimize": "max(miss(*))"}):
        assert_exports_agree(model, tmp_path, [suffix], constraints=added, **more)
    assert_exports_agree(model, tmp_path, [suffix], constraints=added, randomize=False)

    model.save(path := tmp_path / f"named.{suffix}", added)
    read = by_highs(path)[1]
    assert {"reject_le_0.3", "desk(1)", "near", "cell(11)"} <= set(read.row_names_)
    costs = dict(zip(read.col_names_, read.col_cost_, strict=True))
    assert (costs["shares(3,ill)"], costs["spare"]) == (pytest.approx(cells.masses[3, 1]), 0)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.filterwarnings("ignore:.* left unrepaired")
def test_a_repair_keeps_its_optimum(tmp_path, monkeypatch, seed):
    """Every other model has adders in place of counters."""
    if seed % 2:
        monkeypatch.setattr(wcnf, "_MOST_COUNTER_CELLS", 0)
    problem, rng = random_problem(seed, rows=2), np.random.default_rng(seed)
    model = cpmlc.repair(problem.scores, problem.rules, **problem.options).model()
    total = (rng.integers(-5, 9, (2, 6)) * model[:, :]).sum()
    assert_exports_agree(model, tmp_path, constraints=[total >= 3, total <= 12, total != 7])
    assert_exports_agree(model, tmp_path, constraints=[model.cost <= 4.5], maximize=total + 0.5)


@pytest.mark.parametrize("objective", ["nls", "ps"])
def test_swaps_keep_their_optimum(tmp_path, objective):
    given = cpmlc.Preferences.from_rankings(cpmlc.Rankings.parse(["AB|CD", "D|CBA"]))
    model = cpmlc.repair(given, ["B -> C", "D -> A"], objective).model()
    assert_exports_agree(model, tmp_path, constraints=[sum(model[:, "A"]) <= 0])


def test_what_is_added_to_the_cp_model_itself_is_exported(tmp_path):
    scores = np.random.default_rng(0).random((3, 3))
    model = cpmlc.repair(scores, "a -> b", labels=list("abc")).model()
    native = model.model
    level = native.new_int_var_from_domain(cp_model.Domain.from_values([-3, 1, 5]), "level")
    native.add_max_equality(level, [sum(model[:, "a"]) - 1, 2 * model[0, "c"] - 4])
    native.add_exactly_one(model[:, "c"])
    native.add_at_most_one([~model[0, "b"], model[1, "b"]])
    native.add(sum(model[:, "b"]) == 2).only_enforce_if(~model[2, "c"])
    native.add(model.cost >= 0.3)
    assert_exports_agree(model, tmp_path, minimize=model.cost - 0.1 * level)

    native.add_allowed_assignments(model[0, :], [[1, 1, 0]]).with_name("checksum")
    with pytest.raises(cpmlc.InputError, match="'checksum' is of the kind 'table'"):
        model.save(tmp_path / "table.lp")
    assert not (tmp_path / "table.lp").exists()
    model.save(tmp_path / "table.pbtxt")
    again, solver = cp_model.CpModel(), cp_model.CpSolver()
    again.proto.parse_text_format(text := (tmp_path / "table.pbtxt").read_text())
    solver.solve(again)
    assert solver.objective_value == pytest.approx(model.solve().objective)
    assert '"a -> b[2]"' in text


def test_a_multilabel_model_keeps_its_optimum(tmp_path):
    problem = cpmlc.MultilabelProblem("a -> b", subject_to="recall(a) >= 0.8", labels=["a", "b"])
    model = problem.model(np.random.default_rng(0).random((4, 2)))
    assert_exports_agree(model, tmp_path)
    assert_exports_agree(model, tmp_path, ["lp", "mps"], minimize="max(fpr(*))")


def test_odd_names_stay_distinct_and_readable(tmp_path):
    scores = np.random.default_rng(0).random((1, len(ODD)))
    model = cpmlc.repair(scores, "", labels=ODD).model(0)
    added = {name: model[name] + model[ODD[at - 1]] <= 1 for at, name in enumerate(ODD)}
    assert_exports_agree(model, tmp_path, constraints=added)
    for suffix in ("lp", "mps"):
        read = by_highs(tmp_path / f"model.{suffix}")[1]
        assert (read.num_col_, read.num_row_) == (len(ODD), len(ODD))
        assert {"_info", "_2_a#2", "u732b", "x_y"} <= set(read.col_names_) & set(read.row_names_)


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    model = cpmlc.DecisionProblem(["a", "b"]).model(cpmlc.Cells.from_scores([[0.3, 0.7]]))
    for path, more, message in (
        (tmp_path / "model.wcnf", {}, ".lp, .mps"),
        (3, {}, "path"),
        (tmp_path / "none" / "model.lp", {}, "no folder"),
        (tmp_path / "model.lp", {"minimize": cp.sum_squares(model.shares)}, "linear models only"),
    ):
        with pytest.raises(cpmlc.InputError, match=message):
            model.save(path, **more)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "text",
    [
        "c new\nh -1 2 0\n1 1 0\n2 1 0\n1 -2 3 0\n4 0\n",
        "p wcnf 3 4 9\n9 -1 2 0\n3 1 0\r\n\n1 -2 3 0\n4 0",
    ],
)
def test_wcnf_is_read_as_soft_rules(tmp_path, text):
    (path := tmp_path / "rules.wcnf").write_text(text)
    soft = cpmlc.SoftRules.read(path, labels=["a", "b", "c"])
    expected = cpmlc.SoftRules({"a": 3, "not b or c": 1}, "a -> b")
    scores = np.random.default_rng(0).random((30, 3))
    assert soft.repair(scores).cost == pytest.approx(expected.repair(scores, list("abc")).cost)
    assert cpmlc.SoftRules.read(path).hard.column_order == ("1", "2", "3")
    with pytest.raises(cpmlc.InputError, match="derive=True"):
        cpmlc.SoftRules.read(path, ["a", "b"])
    assert cpmlc.SoftRules.read(path, ["a", "b"], derive=True).repair([[0.4, 0.5]]).relevant.all()
    with pytest.raises(cpmlc.ParseError, match=r"SoftRules\.read"):
        cpmlc.RuleSet.read(path)


def test_a_saved_model_is_read_back_with_its_names_and_costs(tmp_path):
    labels, rules = ["猫", 'say "x"', "c", "d"], "at most 2 of (*)"
    result = cpmlc.repair([[0.9, 0.8, 0.6, 0.7]], rules, labels=labels)
    result.model(0).save(tmp_path / "row.wcnf.gz")
    soft = cpmlc.SoftRules.read(tmp_path / "row.wcnf.gz")
    again = soft.repair([[0.5] * 4], labels)
    assert (again.relevant == result.relevant).all()
    assert again.cost == pytest.approx(result.cost)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("h 1 0\n-3 1 0", "line 2: expected a weight"),
        ("2 1 2", "end in 0"),
        ("2 1 0 3 2 0", "one clause"),
        ("h 0", "empty"),
        ("p cnf 2 1\n1 2 0", "line 1: expected a weight"),
        ("p wcnf 2 1 5\n1 3 0", "beyond the last"),
        ("p wcnf 2 2 5\n1 2 0", "cut short"),
    ],
)
def test_a_fault_in_wcnf_is_named(tmp_path, text, message):
    (path := tmp_path / "rules.wcnf").write_text(text)
    with pytest.raises(cpmlc.ParseError, match=message):
        cpmlc.SoftRules.read(path)
