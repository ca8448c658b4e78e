"""Describes what programs can rely on: signatures, flags, attributes of results and JSON keys.

Run against a release, ``python -m tests.released.surface FILE`` writes the record that later
versions are held to.
"""

import contextlib
import inspect
import io
import json
import pickle
import re
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier

import cpmlc
from cpmlc.cli import main

FILES = {
    "pets.rules": "dog -> animal\ncat excludes dog\n",
    "pets.edges": "dog,animal\ncat,animal\n",
    "scores.csv": "id,dog,cat,animal\na,0.9,0.1,0.4\nb,0.6,0.8,0.9\nc,0.1,0.2,0.3\n",
    "theirs.csv": "id,dog,cat,animal\na,0,0,0\nb,1,1,1\nc,0,0,0\n",
    "cases.csv": "id,well,ill,truth\na,.9,.1,well\nb,.7,.3,ill\nc,.6,.4,well\nd,.2,.8,ill\n",
    # The second bound rules out flagging every case, which a guarantee would fall back on.
    "screening.toml": 'classes = ["well", "ill"]\n'
    'subject_to = ["miss(ill) <= 0.1", "rate(ill) <= 0.9"]\n',
    "never.toml": 'classes = ["well", "ill"]\nsubject_to = ["miss(*) <= 0.01"]\n',
    "pets.toml": 'rules = ["pets.rules"]\nsubject_to = ["recall(dog) >= 0.5"]\n',
}
COMMAND_LINES = [
    "solve screening.toml cases.csv",
    "solve screening.toml cases.csv --truth truth -o rule.json",
    "solve screening.toml cases.csv --truth truth --confidence 0.99",
    "solve never.toml cases.csv",
    "solve pets.toml scores.csv -o sets.json",
    "decide rule.json cases.csv --truth truth --seed 0 -o decisions.csv",
    "decide sets.json scores.csv --truth theirs.csv --seed 0 -o sets.csv",
    "verify cases.csv decisions.csv --model screening.toml --truth truth",
    "verify scores.csv sets.csv --model pets.toml",
    "repair scores.csv --rules pets.rules -o repaired.csv",
    "repair absent.csv --rules pets.rules -o nothing.csv",
    "check --rules pets.rules",
    "check theirs.csv --rules pets.rules",
    "verify scores.csv theirs.csv --rules pets.rules",
    "mine repaired.csv --min-support 0.3 --min-confidence 0.9",
    "consistent-scores scores.csv --rules pets.edges -o consistent.csv",
    "models",
]


def public(thing):
    return sorted(name for name in dir(thing) if not name.startswith("_"))


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("cpmlc")


def parameters(function):
    """Each parameter as its name, its kind and the repr of its default, or None without one."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def methods(owner, path):
    kind = owner if inspect.isclass(owner) else type(owner)
    members = {name: getattr(kind, name, None) for name in public(kind)}
    return {
        f"{path}.{name}": parameters(member)
        for name, member in members.items()
        if callable(member) and is_ours(member)
    }


def names():
    """Every public name, by its path from the package."""
    found = {name: getattr(cpmlc, name) for name in cpmlc.__all__}
    for name, module in list(found.items()):
        if inspect.ismodule(module):
            own = [each for each in public(module) if is_ours(getattr(module, each))]
            found |= {
                f"{name}.{each}": getattr(module, each) for each in vars(module).get("__all__", own)
            }
    return found


def signatures():
    found = {}
    for path, thing in names().items():
        if inspect.isfunction(thing) or inspect.isfunction(vars(thing).get("__init__")):
            found[path] = parameters(thing)
        if inspect.isclass(thing):
            found |= methods(thing, path)
    for path, result in results().items():
        found |= methods(result, path)
    return found


def estimators():
    """One fitted estimator of each kind, and rows for them."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(200, 3))
    noisy = X + generator.normal(size=X.shape)
    sets = pd.DataFrame({"dog": noisy[:, 0] > 0, "cat": noisy[:, 1] > 0})
    sets["animal"] = sets.any(axis=1)
    rules, linear = cpmlc.RuleSet.parse("dog or cat -> animal"), LogisticRegression()
    each_label = MultiOutputClassifier(linear)
    fitted = {
        "constrained": cpmlc.ConstrainedClassifier(
            linear, options="reject", minimize="reject", subject_to=["error <= 0.2"], random_state=0
        ).fit(X, noisy.argmax(axis=1)),
        "repaired": cpmlc.RepairedClassifier(each_label, rules).fit(X, sets),
        "targeted": cpmlc.RepairedClassifier(
            each_label, rules, subject_to=["recall(dog) >= 0.8"], random_state=0
        ).fit(X, sets),
        "ranking": cpmlc.CalibratedLabelRanking(linear).fit(X, sets),
    }
    return fitted, X[:20]


@cache
def results():
    """One of each kind of object that the public calls return."""
    generator = np.random.default_rng(0)
    ill = generator.random(600)
    y = np.where(generator.random(600) < ill, "ill", "well")
    scores = np.column_stack([1 - ill, ill])
    problem = cpmlc.DecisionProblem(["well", "ill"], subject_to={"cap": "miss(ill) <= 0.2"})
    cells, labelled = cpmlc.Cells.from_scores(scores), cpmlc.Cells.from_scores(scores, y)
    solution = problem.solve(cells)
    evaluation = solution.rule.evaluate(scores, y)
    verdict = problem.verify(cells, solution.rule)

    rules = cpmlc.RuleSet.parse("dog -> animal\ncat excludes dog")
    frame = pd.DataFrame(generator.random((60, 3)), columns=["dog", "cat", "animal"])
    repaired = cpmlc.repair(frame, rules)
    broken, truth = int(np.argmax(repaired.repaired)), repaired.relevant
    joint = cpmlc.MultilabelProblem(rules, subject_to=["recall(dog) >= 0.8"])
    joint_solution = joint.solve(frame)
    return {
        "problem": problem,
        "cells": cells,
        "labelled cells": labelled,
        "solution": solution,
        "guaranteed solution": problem.solve(labelled, confidence=0.9),
        "constraint": solution.constraints["cap"],
        "rule": solution.rule,
        "evaluation": evaluation,
        "estimate": evaluation.constraints["cap"],
        "verdict": verdict,
        "tradeoff": problem.tradeoff(cells, "cap", [0.1, 0.2]),
        "linear model": problem.model(cells),
        "linear model's result": problem.model(cells).solve(),
        "model file": cpmlc.read_model("screening.toml"),
        "rules": rules,
        "label rule": next(iter(rules)),
        "rule check": cpmlc.check_rules(rules),
        "label check": cpmlc.check_labels(frame > 0.5, rules),
        "repair": repaired,
        "ranking repair": cpmlc.repair(frame, rules, "nls"),
        "explanation": repaired.explain(broken),
        "repair model": repaired.model(broken),
        "verification": cpmlc.verify(frame, truth, rules),
        "mined rules": cpmlc.mine(truth),
        "multi-label problem": joint,
        "multi-label solution": joint_solution,
        "multi-label rule": joint_solution.rule,
        "multi-label verdict": joint.verify(frame, truth),
        "multi-label evaluation": joint_solution.rule.evaluate(frame, truth),
    } | estimators()[0]


def attributes():
    found = {path: public(thing) for path, thing in names().items() if inspect.isclass(thing)}
    return found | {path: public(result) for path, result in results().items()}


def flags():
    """Each command's flags, as its help lists them."""
    found = {}
    for command in {line.split()[0] for line in COMMAND_LINES} | {"demo"}:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            main([command, "--help"])
        found[command] = sorted(set(re.findall(r"(?<= )--?[a-z][\w-]*", printed.getvalue())))
    return found


def key_paths(document, path=""):
    if isinstance(document, list):
        return {each for item in document for each in key_paths(item, path)}
    if not isinstance(document, dict):
        return set()
    nested = (key_paths(value, f"{path}{key}/") for key, value in document.items())
    return {path + key for key in document}.union(*nested)


def json_keys():
    """The exit status and the keys of each command line's report, and those of ``to_dict``."""
    found = {}
    for line in COMMAND_LINES:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            status = main([*line.split(), "--json"])
        found[line] = [f"exit status {status}", *sorted(key_paths(json.loads(printed.getvalue())))]
    documents = {path: each for path, each in results().items() if hasattr(each, "to_dict")}
    return found | {path: sorted(key_paths(each.to_dict())) for path, each in documents.items()}


def describe():
    """The whole surface."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, text in FILES.items():
            Path(name).write_text(text)
        return {
            "names": sorted(names()),
            "signatures": signatures(),
            "attributes": attributes(),
            "flags": flags(),
            "json": json_keys(),
        }


if __name__ == "__main__":
    record = Path(sys.argv[1])
    sections = [
        f'"{name}": {{\n'
        + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(part.items()))
        + "\n}"
        if isinstance(part, dict)
        else f'"{name}": {json.dumps(part)}'
        for name, part in describe().items()
    ]
    record.write_text("{\n" + ",\n".join(sections) + "\n}\n")
    fitted, X = estimators()
    predictions = {name: np.asarray(each.predict(X)).tolist() for name, each in fitted.items()}
    pickles = {name: pickle.dumps(each) for name, each in fitted.items()}
    record.with_suffix(".pickle").write_bytes(pickle.dumps((pickles, X.tolist(), predictions)))
