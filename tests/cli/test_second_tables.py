"""Scores, truth, groups, weights and candidates give one answer, however they were saved."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import cpmlc

CLASSES, ROWS = ["cat", "dog", "eel"], 60
RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(3, size=ROWS)
SCORES = pd.DataFrame(
    softmax(2 * np.eye(3)[CODES] + RANDOM.normal(size=(ROWS, 3)), axis=1), columns=CLASSES
)
CASES = pd.DataFrame(
    {
        "patient": [f"p{row}" for row in range(ROWS)],
        "kind": np.array(CLASSES)[CODES],
        "site": RANDOM.choice([1.0, 2.0], ROWS),
        "w": RANDOM.choice([0.5, 1.25, 2], ROWS),
        "guess": SCORES.idxmax(axis=1),
    }
)
WIDE = CASES.join(SCORES)
LONG = WIDE.melt(list(CASES), var_name="class", value_name="score")
SETS = pd.DataFrame({"dog": CODES == 1, "animal": CODES > 0}).astype(int)
SET_SCORES = expit(3 * SETS - 2 + RANDOM.normal(size=(ROWS, 2)))
MODELS = {
    "m.toml": f'classes = {CLASSES}\nsubject_to = ["miss(dog)[1] <= 0.1"]',
    "j.toml": 'rules = "pets.rules"\nsubject_to = ["recall(dog) >= 0.9"]',
    "pets.rules": "dog -> animal",
}
OWN = "--truth kind --groups site --sample-weight w"


def save(tables):
    """Write each table in the format of its name. ``de`` in a name gives decimal commas."""
    for name, table in tables.items():
        if name.endswith(".npy"):
            np.save(name, np.asarray(table))
        elif name.endswith((".json", ".jsonl")):
            table.to_json(name, orient="records", lines=name[-1] == "l", double_precision=15)
        elif name.endswith(".parquet"):
            table.to_parquet(name)
        elif name.endswith(".xlsx"):
            table.to_excel(name, index=False)
        else:
            german = {"sep": ";", "decimal": ","} if name.startswith("de.") else {}
            table.to_csv(name, index=False, **german)


def shuffled(table):
    return table.sample(frac=1, random_state=1)


def patients(table, name="patient"):
    return table.assign(**{name: CASES.patient})[[name, *table]]


def lists(sets):
    return sets.apply(lambda row: list(row.index[row == 1]), axis=1)


def pairs(table, value):
    return patients(table, "id").melt("id", var_name="label", value_name=value)


CLASS_JOBS = {
    f"s.csv guess {OWN}": {"s.csv": WIDE},
    f"s.xlsx guess {OWN}": {"s.xlsx": WIDE},
    f"s.jsonl c.json {OWN}": {"s.jsonl": WIDE, "c.json": shuffled(CASES[["patient", "guess"]])},
    f"long.csv c.csv {OWN}": {
        "long.csv": shuffled(LONG).drop(columns="guess"),
        "c.csv": CASES[["patient", "guess"]],
    },
    f"de.csv shares.csv {OWN}": {
        "de.csv": WIDE,
        "shares.csv": shuffled(patients(pd.get_dummies(CASES.guess))),
    },
    f"suffix.csv c.npy {OWN}": {
        "suffix.csv": CASES.join(pd.get_dummies(CASES.kind)).join(SCORES.add_suffix("_prob")),
        "c.npy": SCORES.to_numpy().argmax(axis=1),
    },
    "s.npy c.npy --truth hot.npy --groups g.csv --sample-weight w.npy": {
        "s.npy": SCORES,
        "c.npy": CASES.guess.to_numpy(str),
        "hot.npy": np.eye(3)[CODES],
        "g.csv": CASES[["site"]],
        "w.npy": CASES.w,
    },
    "s.parquet de.csv:guess --truth de.csv:kind --groups de.csv:site --sample-weight de.csv:w": {
        "s.parquet": patients(SCORES),
        "de.csv": shuffled(CASES),
    },
    "de.csv c.csv --truth t.csv --groups g.csv --sample-weight w.csv": {
        "de.csv": patients(SCORES),
        "c.csv": shuffled(patients(CASES[["guess"]], "id")),
        "t.csv": shuffled(CASES[["patient", "kind", "site"]]),
        "g.csv": shuffled(CASES[["patient", "site"]]),
        "w.csv": pd.concat([CASES[["patient", "w"]], pd.DataFrame({"patient": ["unweighed"]})]),
    },
}


@pytest.mark.parametrize("arguments", CLASS_JOBS)
def test_decisions_are_judged_alike_in_every_form(cli, arguments):
    save(CLASS_JOBS[arguments])
    run = cli("verify", *arguments.split(), "--model", "m.toml", "--json", files=MODELS)
    assert run.status < 2, run.err
    cells = cpmlc.Cells.from_scores(SCORES, CASES.kind, CASES.site, CASES.w)
    assert run.facts["optimum"] == pytest.approx(
        cpmlc.read_model("m.toml").problem().solve(cells).objective
    )
    wrong = np.average(CASES.guess != CASES.kind, weights=CASES.w)
    assert run.facts["objective"] == pytest.approx(wrong)


CUT = (SET_SCORES > 0.5).astype(int)
SET_JOBS = {
    "s.csv c.npy --truth y.xlsx": {
        "s.csv": patients(SET_SCORES),
        "c.npy": CUT,
        "y.xlsx": shuffled(patients(SETS[["animal", "dog"]])),
    },
    "s.jsonl cut --truth labels": {
        "s.jsonl": pd.DataFrame(
            {"scores": SET_SCORES.to_dict("records"), "labels": lists(SETS), "cut": lists(CUT)}
        )
    },
    "s.csv c.csv --truth tags": {
        "s.csv": patients(SET_SCORES.assign(tags=lists(SETS).str.join("|"))),
        "c.csv": pairs(CUT, "on").query("on == 1")[["id", "label"]],
    },
    "long.csv cut --truth true": {
        "long.csv": shuffled(
            pairs(SET_SCORES, "score").assign(true=pairs(SETS, "x").x, cut=pairs(CUT, "x").x)
        )
    },
}


@pytest.mark.parametrize("arguments", SET_JOBS)
def test_label_sets_are_judged_alike_in_every_form(cli, arguments):
    save(SET_JOBS[arguments])
    run = cli("verify", *arguments.split(), "--model", "j.toml", "--json", files=MODELS)
    assert run.status < 2, run.err
    joint = cpmlc.MultilabelProblem("dog -> animal", subject_to="recall(dog) >= 0.9")
    assert run.facts["optimum"] == pytest.approx(joint.solve(SET_SCORES, SETS).objective)
    assert run.facts["objective"] == pytest.approx((CUT != SETS).sum(axis=1).mean())


def test_a_long_table_is_known_though_its_first_lines_have_one_class(cli, small_chunks):
    table = pd.DataFrame({"well": 1 - SCORES.dog, "ill": SCORES.dog})
    save({"s.csv": pairs(table, "score"), "y.csv": CASES[["site"]] - 1})
    cli("solve", "m.toml", "s.csv", "-o", "r.json", files={"m.toml": "classes = ['well', 'ill']"})
    ill = (SCORES.dog > 0.5).sum()
    assert cli("decide", "r.json", "s.csv", "--json").facts["counts"] == {
        "well": ROWS - ill,
        "ill": ill,
    }
    assert "share no identifier" in cli("decide", "r.json", "s.csv", "--truth", "y.csv").err


def test_a_repair_is_matched_by_a_column_that_both_tables_have(cli):
    save({"s.csv": patients(SETS), "c.csv": shuffled(patients(SETS))})
    run = cli("verify", "s.csv", "c.csv", "--rules", "pets.rules", files=MODELS)
    assert run.status == 0
    assert "matched by column 'patient'" in run.out


def test_a_key_that_repeats_stops_a_match_by_position(cli):
    visits = SETS.assign(who=np.repeat(list("abcdef"), 10), visit=np.tile(range(2, 12), 6))
    save({"s.csv": visits, "c.csv": shuffled(visits.astype({"visit": float}))})
    command = "verify", "s.csv", "c.csv", "--rules", "pets.rules"
    assert "occurs twice" in cli(*command, files=MODELS).err
    assert cli(*command, "--id", "who,visit").status == 0


def test_verify_reads_what_decide_added_beside_an_older_decision(cli):
    save({"s.csv": SCORES.assign(decision="eel")})
    cli("solve", "m.toml", "s.csv", "-o", "r.json", files={"m.toml": f"classes = {CLASSES}"})
    cli("decide", "r.json", "s.csv", "-o", "d.csv")
    assert cli("verify", "s.csv", "d.csv", "--model", "m.toml").status == 0


@pytest.mark.parametrize(
    ("classes", "truth"),
    [("0, 1", "TRUE FALSE"), ("0, 1", "1.0 no"), ("'yes', 'no'", "0 1"), ("'s', 'n'", "1 0")],
)
def test_a_true_class_may_be_spelled_as_a_number_or_a_truth_value(cli, classes, truth):
    files = {"m.toml": f"classes = [{classes}]", "c.csv": "decision\n" + "\n".join(truth.split())}
    files["s.csv"] = "score,y\n0.9,{}\n0.2,{}\n".format(*truth.split())
    assert cli("verify", "s.csv", "c.csv", "--model", "m.toml", files=files).status == 0
    assert cli("solve", "m.toml", "s.csv", "--truth", "y", "--json").facts["objective"] == 0


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("m.toml s.csv --truth x.csv", "id,y\nb,cat\na,dgo", "x.csv, line 3, column 'y': 'dgo'"),
        ("m.toml s.csv --groups x.csv", "id,g\nb,n\na,", "x.csv, line 3, column 'g': the group"),
        ("m.toml s.csv --sample-weight x.csv", "id,w\nb,1\na,-1", "x.csv, line 3, column 'w'"),
        ("m.toml s.csv --groups x.csv", "id,u,v\nb,1,2\na,2,1", "as in x.csv:v"),
        ("m.toml s.csv", "", "Pass --groups"),
        ("j.toml l.csv --truth x.csv", "dog,animal\n0,1\n1,2", "x.csv, line 3, column 'animal'"),
        ("j.toml l.csv --truth x.csv", "labels\ndog|animall\ndog", "Did you mean 'animall'"),
        ("j.toml l.csv --truth x.csv", "id,label\n7,dog\n3,animal", "share no identifier"),
        ("j.toml x.csv", "dog\n0.2\n0.7", "add --derive"),
        (
            "m.toml x.csv --truth y",
            "id,class,score,y\n1,cat,.1,0\n1,dog,.2,1\n1,eel,.7,0",
            "line 3, column 'y': an earlier line",
        ),
    ],
)
def test_a_fault_is_named_in_its_own_file(cli, command, text, message):
    files = {"s.csv": "id,cat,dog,eel\na,.1,.2,.7\nb,.5,.3,.2", "l.csv": "dog,animal\n.1,.2\n.6,.7"}
    run = cli("solve", *command.split(), "-o", "r.json", files=MODELS | files | {"x.csv": text})
    assert (run.status, Path("r.json").exists()) == (2, False)
    assert message in run.err


def test_blank_truth_fixed_labels_and_the_family_come_from_files(cli):
    reviewed = SETS.astype("Int64").mask(np.arange(2 * ROWS).reshape(-1, 2) % 5 == 0)
    save({"s.csv": SET_SCORES, "y.csv": reviewed})
    files = MODELS | {"k.toml": MODELS["j.toml"] + '\nfixed = ["animal"]\nfamily = "costs"'}
    files["k.toml"] = files["k.toml"].replace("0.9", "0.5")
    problem = cpmlc.MultilabelProblem(
        "dog -> animal", subject_to="recall(dog) >= 0.5", fixed="animal"
    )
    for flags, family in ([], "costs"), (["--family", "thresholds"], "thresholds"):
        command = [
            "solve",
            "k.toml",
            "s.csv",
            "--truth",
            "y.csv",
            "-o",
            "r.json",
            "--json",
            "--time-limit",
            "600",
        ]
        solved = cli(*command, *flags, files=files).facts["objective"]
        assert solved == pytest.approx(problem.solve(SET_SCORES, reviewed, family=family).objective)
        rule = cpmlc.MultilabelRule.load("r.json")
        assert (rule.family, rule.fixed) == (family, ("animal",))
    evaluated = cli("decide", "r.json", "s.csv", "--truth", "y.csv", "--json").facts["objective"]
    assert evaluated["value"] == pytest.approx(solved)
