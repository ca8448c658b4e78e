"""solve, decide and verify --model, against the Python calls on the same rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.special import expit, logit, softmax

import cpmlc

CLASSES = ["cat", "dog", "eel"]
MODEL = f"""
classes = {CLASSES}
options = "reject"
minimize = "error + 0.5 * reject"
subject_to = ["miss(dog) <= 0.1"]
"""
JOINT = 'rules = "pets.rules"\nsubject_to = ["recall(dog) >= 0.9"]'
RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(3, size=300)
LOGITS = pd.DataFrame(2 * np.eye(3)[CODES] + RANDOM.normal(size=(300, 3)), columns=CLASSES)
SCORES = pd.DataFrame(softmax(LOGITS, axis=1), columns=CLASSES)
TRUTH, GROUPS = np.array(CLASSES)[CODES], RANDOM.choice(["n", "s"], 300)
WEIGHTS = RANDOM.integers(1, 4, 300)
SETS = pd.DataFrame({"dog": CODES == 1, "animal": CODES > 0})
SET_SCORES = expit(3 * SETS - 2 + RANDOM.normal(size=(300, 2)))


def csv(table):
    return table.to_csv(index_label="id")


@pytest.fixture
def problem(cli):
    table = SCORES.assign(truth=TRUTH, site=GROUPS, w=WEIGHTS)
    files = {"m.toml": MODEL, "s.csv": csv(table), "j.toml": JOINT, "pets.rules": "dog -> animal"}
    cli("--version", files=files | {"l.csv": csv(SET_SCORES), "y.csv": csv(SETS[::-1])})
    return cpmlc.read_model("m.toml").problem()


@pytest.mark.parametrize("solver", ["lp", "decomposition"])
def test_scores_without_truth(cli, problem, solver):
    expected = problem.solve(cpmlc.Cells.from_scores(SCORES))
    facts = cli("solve", "m.toml", "s.csv", "--solver", solver, "-o", "r.json", "--json").facts
    assert (facts["status"], facts["objective"]) == ("optimal", pytest.approx(expected.objective))
    assert facts["multipliers"] == pytest.approx(expected.multipliers)
    assert cpmlc.Solution.load("r.json").check(cpmlc.Cells.from_scores(SCORES)).optimal


def test_truth_groups_and_weights_come_from_columns_or_files(cli, problem):
    expected = problem.solve(cpmlc.Cells.from_scores(SCORES, TRUTH, GROUPS, WEIGHTS)).objective
    np.save("logits.npy", LOGITS)
    np.save("codes.npy", CODES)
    np.save("w.npy", WEIGHTS)
    files = {"t.csv": csv(pd.DataFrame({"label": TRUTH, "group": GROUPS})[::-1])}
    files["g.txt"] = "\n".join(["group", *GROUPS])
    for arguments in (
        "s.csv --truth truth --groups site --sample-weight w",
        "s.csv --truth t.csv --groups t.csv --sample-weight w",
        "logits.npy --logits --truth codes.npy --groups g.txt --sample-weight w.npy",
    ):
        facts = cli("solve", "m.toml", *arguments.split(), "--json", files=files).facts
        assert (facts["status"], facts["objective"]) == ("feasible", pytest.approx(expected, 1e-4))


def test_decide_streams_the_decisions_and_the_evaluation(cli, problem, small_chunks):
    cli("solve", "m.toml", "s.csv", "--truth", "truth", "-o", "r.json")
    rule = cpmlc.DecisionRule.load("r.json")
    facts = cli(
        "decide", "r.json", "s.csv", "--truth", "truth", "--seed", "4", "-o", "d.csv", "--json"
    ).facts
    decided = pd.read_csv("d.csv")
    assert list(decided) == ["id", "truth", "site", "w", "decision"]
    assert decided.decision.tolist() == rule.decide(SCORES, random_state=4).tolist()
    assert facts["counts"] == decided.decision.value_counts().to_dict()
    whole = rule.evaluate(SCORES, TRUTH)
    assert facts["objective"]["value"] == pytest.approx(whole.objective.value)
    cli("decide", "r.json", "s.csv", "--distribution", "-o", "p.csv")
    assert np.allclose(pd.read_csv("p.csv")[[*CLASSES, "reject"]], rule.distribution(SCORES))


@pytest.mark.parametrize("column", ["sick", "well", "score"])
def test_one_column_serves_for_two_classes(cli, column):
    scores = pd.DataFrame({column: 1 - SCORES.dog if column == "well" else SCORES.dog})
    files = {"m.toml": 'classes = ["well", "sick"]', "s.csv": csv(scores)}
    cli("solve", "m.toml", "s.csv", "-o", "r.json", files=files)
    cli("decide", "r.json", "s.csv", "-o", "d.csv")
    assert ((pd.read_csv("d.csv").decision == "sick") == (SCORES.dog > 0.5)).all()


def test_verify_takes_decisions_a_distribution_or_a_rule(cli, problem):
    Path("m.toml").write_text(
        MODEL.replace('"reject"', '"subsets"').replace("0.5 * reject", "size / 4")
    )
    cli("solve", "m.toml", "s.csv", "-o", "r.json")
    cli("decide", "r.json", "s.csv", "--distribution", "-o", "p.csv")
    for candidate in ("r.json", "p.csv"):
        assert cli("verify", "s.csv", candidate, "--model", "m.toml").status == 0
    cli("decide", "r.json", "s.csv", "--seed", 0, "-o", "d.csv")
    assert "cat|dog" in Path("d.csv").read_text()
    assert abs(cli("verify", "s.csv", "d.csv", "--model", "m.toml", "--json").facts["gap"]) < 0.01
    files = {"top.csv": csv(SCORES.idxmax(axis=1).rename("prediction"))}
    run = cli("verify", "s.csv", "top.csv", "--model", "m.toml", "--json", files=files)
    assert (run.status, run.facts["feasible"]) == (1, False)


def test_a_model_with_label_rules(cli, problem):
    joint = cpmlc.MultilabelProblem("dog -> animal", subject_to="recall(dog) >= 0.9")
    facts = cli("solve", "j.toml", "l.csv", "--truth", "y.csv", "-o", "r.json", "--json").facts
    assert facts["objective"] == pytest.approx(joint.solve(SET_SCORES, SETS).objective)
    Path("pets.rules").rename("moved.rules")
    files = {"z.csv": csv(logit(SET_SCORES[["animal", "dog"]]))}
    run = cli(
        "decide",
        "r.json",
        "z.csv",
        "--logits",
        "--truth",
        "y.csv",
        "--seed",
        "1",
        "-o",
        "d.csv",
        files=files,
    )
    decided = cpmlc.MultilabelRule.load("r.json").decide(SET_SCORES, random_state=1)
    assert pd.read_csv("d.csv", index_col=0).eq(decided[["animal", "dog"]]).all(axis=None)
    assert "recall(dog) >= 0.9" in run.out
    Path("moved.rules").rename("pets.rules")
    assert cli("verify", "l.csv", "r.json", "--model", "j.toml", "--truth", "y.csv").status == 0
    files = {"cut.csv": csv(SET_SCORES > 0.5)}
    run = cli("verify", "l.csv", "cut.csv", "--model", "j.toml", "--json", files=files)
    broken = ((SET_SCORES.dog > 0.5) & (SET_SCORES.animal <= 0.5)).sum()
    assert (run.status, run.facts["invalid"]) == (1, broken)


def test_an_impossible_model_exits_with_1_and_writes_nothing(cli, problem):
    files = {"m.toml": MODEL.replace('"miss(dog) <= 0.1"', '"error <= 0.01", "reject <= 0.1"')}
    run = cli("solve", "m.toml", "s.csv", "-o", "r.json", "--plot", "p.png", "--json", files=files)
    assert (run.status, run.facts["conflict"]) == (1, ["error <= 0.01", "reject <= 0.1"])
    assert not Path("r.json").exists() and not Path("p.png").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve m.toml", "name a file of scores"),
        ("solve m.toml s.csv --confidence 0.9", "--truth"),
        ("solve m.toml s.csv --truth truht", "Did you mean 'truth'"),
        ("solve m.toml s.csv --truth site", "s.csv, line 2, column 'site': '.' is no known class"),
        ("solve m.toml s.csv --truth absent.csv", "no such file"),
        ("solve m.toml s.csv --sample-weight site", "line 2, column 'site': the weight"),
        ("solve m.toml s.csv --plot p.doc", "must end in"),
        ("solve m.toml s.csv -o s.csv", "would be lost"),
        ("solve m.toml gap.csv", "gap.csv, line 3, column 'dog': a score is blank"),
        ("solve j.toml l.csv --truth dog", "should list labels"),
        ("decide m.toml s.csv", "not valid JSON"),
        ("verify s.csv s.csv", "--rules, or a model"),
        ("verify s.csv bad.csv --model m.toml", "bad.csv, line 2.*Did you mean 'dog'"),
        ("solve m.toml s.csv --truth truth --confidence 95", "^Error: --confidence must"),
        ("mine y.csv --max-body 0", "--max-body must be a whole number from 1; got"),
        ("models --copy s.csv", "s.csv: file exists"),
        ("models chowder", "Did you mean 'chow'"),
    ],
)
def test_bad_input_is_named(cli, problem, command, message):
    files = {"gap.csv": "cat,dog,eel\n.2,.3,.5\n.2,,.5", "bad.csv": "decision\n" + "dogg\n" * 300}
    run = cli(*command.split(), files=files)
    assert run.status == 2
    assert pd.Series(run.err).str.contains(message).all(), run.err


def test_a_usage_error_is_told_in_json_too(cli):
    run = cli("solve", "m.toml", "--truht", "y", "--json")
    assert (run.status, run.facts["status"]) == (2, "error")
    assert "--truht" in run.facts["error"]


def test_the_ready_models_can_be_listed_and_copied(cli, root):
    shipped = {path.name: path.read_text() for path in (root / "models").iterdir()}
    assert cli("models", "--json").facts["models"].keys() == shipped.keys()
    assert cli("models", "chow").out == shipped["chow.toml"]
    cli("models", "--copy", "mine")
    assert {path.name: path.read_text() for path in Path("mine").iterdir()} == shipped
    assert cli("models", "--copy", "mine", files={"mine/chow.toml": "edited"}).status == 2
    assert Path("mine/chow.toml").read_text() == "edited"


@pytest.mark.slow
def test_the_demo_runs_both_jobs(cli):
    run = cli("demo")
    assert run.status == 0
    assert "Optimal: minimize error + reject = 0.439" in run.out
    assert "Rows that break a rule: 0 of" in run.out
    assert Path("cpmlc-demo/gaussians.png").read_bytes().startswith(b"\x89PNG")


def test_cross_validation_is_that_of_the_python_call(cli, problem):
    expected = problem.cross_validate(cpmlc.Cells.from_scores(SCORES, TRUTH), 2)
    facts = cli("solve", "m.toml", "s.csv", "--truth", "truth", "--cv", 2, "--json").facts
    assert facts["cross_validation"]["objective"]["value"] == pytest.approx(
        expected.objective.value
    )
    joint = cli("solve", "j.toml", "l.csv", "--truth", "y.csv", "--cv", 2)
    assert "Cross-validated in 2 folds. On 300 labelled rows" in joint.out
    assert "--cv needs rows whose truth is known" in cli("solve", "m.toml", "s.csv", "--cv", 2).err


@pytest.mark.parametrize(
    "flags", [["--groups", "site,w"], ["--group", "site", "--group", "s.csv:w"]]
)
def test_groups_from_several_columns(cli, problem, flags):
    model = MODEL.replace("miss(dog) <= 0.1", "rate(dog)[*] <= 0.2")
    cli("solve", "g.toml", "s.csv", *flags, "-o", "r.json", files={"g.toml": model})
    cli("decide", "r.json", "s.csv", *flags, "--seed", 1, "-o", "d.csv")
    rule, groups = cpmlc.DecisionRule.load("r.json"), pd.DataFrame({"site": GROUPS, "w": WEIGHTS})
    assert rule.groups[:2] == ("n & 1", "n & 2")
    assert pd.read_csv("d.csv").decision.tolist() == rule.decide(SCORES, groups, 1).tolist()


def test_keys_give_each_row_its_draw_in_any_order(cli):
    problem = cpmlc.DecisionProblem(["no", "yes"], subject_to="rate(yes) == 0.5")
    (rule := problem.solve(cpmlc.Cells.from_scores([0.7])).rule).save("r.json")
    table = pd.DataFrame({"yes": np.full(60, 0.7)})
    cli(
        "decide",
        "r.json",
        "t.csv",
        "--keys",
        "id",
        "-o",
        "d.csv",
        files={"t.csv": csv(table[::-1])},
    )
    decided = pd.read_csv("d.csv", index_col="id").decision.sort_index()
    assert decided.tolist() == rule.decide(table, keys=range(60)).tolist()
    assert decided.nunique() == 2


def test_check_fails_only_where_a_bound_is_shown_broken(cli, problem):
    cli("solve", "m.toml", "s.csv", "--truth", "truth", "-o", "r.json")
    assert cli("decide", "r.json", "s.csv", "--truth", "truth", "--check").status == 0
    drifted = {"t.csv": csv(SCORES.assign(truth=TRUTH[::-1]))}
    run = cli("decide", "r.json", "t.csv", "--truth", "truth", "--check", "--json", files=drifted)
    assert (run.status, run.facts["broken"]) == (1, ["miss(dog) <= 0.1"])
    assert cli("decide", "r.json", "t.csv", "--truth", "truth").status == 0
    assert cli("decide", "r.json", "t.csv", "--check").status == 2


def test_export_prints_the_rules_sql_and_nothing_else(cli, problem):
    cli("solve", "m.toml", "s.csv", "--no-randomize", "-o", "r.json")
    expected = cpmlc.DecisionRule.load("r.json").to_sql(["a", "b", "c"]) + "\n"
    assert cli("export", "r.json", "--columns", "a,b,c").out == expected
    assert cli("export", "r.json", "--columns", "a,b,c", "-o", "-").out == expected
    assert "--columns must name a column for each" in cli("export", "r.json", "--columns", "a").err
    cli("solve", "m.toml", "s.csv", "-o", "drawn.json")
    assert "draws at random" in cli("export", "drawn.json").err
    cli("solve", "j.toml", "l.csv", "-o", "sets.json")
    assert cli("export", "sets.json").status == 2


def test_the_ready_model_routes_as_the_whole_programme_does(cli):
    good = np.sort(np.random.default_rng(0).random((60, 3)), axis=1)
    pd.DataFrame(good, columns=["small", "medium", "large"]).to_csv("s.csv", index=False)
    cli("models", "routing", "--copy", "mine")
    facts = cli("solve", "mine/routing.toml", "s.csv", "--json").facts
    one_each = np.kron(np.eye(60), np.ones(3))
    best = linprog(-good.ravel(), [np.tile([1, 5, 30], 60)], [8 * 60], one_each, np.ones(60))
    assert (facts["status"], facts["objective"]) == ("optimal", pytest.approx(-best.fun / 60))


def test_the_ready_model_tags_with_the_stated_precision(cli):
    random = np.random.default_rng(0)
    truth = pd.get_dummies(random.choice(["dog", "cat", "bird", "none"], 600)).drop(columns="none")
    truth = truth.assign(mammal=truth.dog | truth.cat, animal=truth.any(axis=1))
    expit(6 * truth - 3 + random.normal(0, 2, truth.shape)).to_csv("s.csv", index=False)
    truth.to_csv("y.csv", index=False)
    cli("models", "tagging", "--copy", "mine")
    cli("solve", "mine/tagging.toml", "s.csv", "--truth", "y.csv", "--no-randomize", "-o", "r.json")
    cli("decide", "r.json", "s.csv", "-o", "tags.csv")
    chosen = pd.read_csv("tags.csv").astype(bool)
    assert ((chosen & truth).sum() / chosen.sum()).min() >= 0.9
    assert ((chosen & truth).sum() / truth.sum()).min() >= 0.5


def test_details_add_the_large_tables(cli, root):
    short, whole = (cli("solve", root / "models/triage.toml", *x).out for x in ([], ["--details"]))
    assert "Equivalent costs" in whole
    assert "Equivalent costs" not in short


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[(cell, 1300.75) for cell in ("$1,300.75", "1.300,75 €", "1\xa0300,75", "1'300.75")],
        ("1,300,000", 1.3e6),
        ("$12.5", 12.5),
        ("$1,300", None),
        ("1,30.5", None),
    ],
)
def test_an_amount_is_read_as_a_spreadsheet_shows_it(cli, cell, value):
    files = {
        "m.toml": 'classes = ["a", "b"]\nminimize = "amount * error"\n',
        "s.csv": f'a,b,amount\n0.75,0.25,"{cell}"\n0.5,0.5,0.0\n',
    }
    facts = cli("solve", "m.toml", "s.csv", "--json", files=files).facts
    if value is None:
        assert "line 2, column 'amount'" in facts["error"]
    else:
        assert facts["objective"] == pytest.approx(value / 8)


def test_a_promise_and_priors_come_from_the_model_unless_a_flag_gives_them(cli, problem):
    sample = Path(__file__).parents[1] / "decision" / "formats" / "model-2-guarantee.toml"
    solve, problem = ("solve", str(sample), "s.csv"), cpmlc.read_model(sample).problem()
    for flags, priors, confidence, guarantee in (
        ("", [0.5, 0.3, 0.2], 0.8, "approximate"),
        ("--confidence mean --priors cat=.1,dog=.1,eel=.8", [0.1, 0.1, 0.8], "mean", "approximate"),
        ("--guarantee exact --priors .3,.3,.4", [0.3, 0.3, 0.4], 0.8, "exact"),
    ):
        cells = cpmlc.Cells.from_scores(SCORES, TRUTH, priors=priors)
        expected = problem.solve(cells, confidence=confidence, guarantee=guarantee)
        facts = cli(*solve, "--truth", "truth", *flags.split(), "--json").facts
        assert facts["objective"] == pytest.approx(expected.objective)
        assert (facts["confidence"], facts["guarantee"]) == (confidence, expected.guarantee)
    assert "key confidence" in cli(*solve).err
