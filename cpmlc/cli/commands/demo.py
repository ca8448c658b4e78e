"""``cpmlc demo``: the commands at work on data that needs no download."""

import io
import shlex
from contextlib import chdir, redirect_stdout

import pandas as pd
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from cpmlc.cli import app
from cpmlc.cli.commands.models import ready_files, write_files
from cpmlc.cli.declarations import Demo
from cpmlc.cli.report import Report, progress

_DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_MODEL = """\
# Read a digit or pass it to a person. Misread at most 2% of all digits.
classes = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
options = "reject"
minimize = "reject"
subject_to = ["error <= 0.02"]
"""
_STEPS = {
    "The first paper's example, solved exactly from its densities.": (
        "solve gaussians_reject.toml --plot gaussians.png"
    ),
    "A real classifier: learn when to pass a digit to a person, with a guarantee.": (
        "solve digits.toml digits_fit.csv --truth truth --confidence 0.9 -o digits_rule.json"
    ),
    "The saved rule on digits that it has not seen.": (
        "decide digits_rule.json digits_new.csv --truth truth --seed 0 -o decisions.csv"
    ),
    "One classifier for each label breaks the rules of arithmetic. Repair its output.": (
        "repair label_scores.csv --rules digits.rules -o labels.csv --report changes.txt"
    ),
    "The repaired labels obey every rule.": "check labels.csv --rules digits.rules",
}


def run(command: Demo) -> Report:
    """Write the inputs into a folder, and run each step there."""
    folder = command.folder
    ready = {name: ready_files()[name] for name in ("gaussians_reject.toml", "digits.rules")}
    with progress("Training on scikit-learn's digits"):
        write_files(folder, ready | {"digits.toml": _MODEL} | _score_files())
    lines, statuses = [], {}
    for title, line in _STEPS.items():
        with chdir(folder), redirect_stdout(io.StringIO()) as printed:
            statuses[line] = app.run(shlex.split(line))
        lines += [f"# {title}", f"$ cpmlc {line}", printed.getvalue()]
    lines.append(f"All of these files are in {folder}.")
    return Report(lines, {"folder": folder, "statuses": statuses}, max(statuses.values()))


def _score_files() -> dict[str, str]:
    """Logistic regression's scores on digits that it was not trained on, as CSV."""
    images, digits = load_digits(return_X_y=True)
    seen, unseen, taught, truth = train_test_split(
        images / 16, digits, train_size=0.25, stratify=digits, random_state=0
    )
    model = LogisticRegression(C=10, max_iter=1000)
    classes = pd.DataFrame(model.fit(seen, taught).predict_proba(unseen)).assign(truth=truth)
    labels = {name: taught == digit for digit, name in enumerate(_DIGITS)}
    labels |= {"even": taught % 2 == 0, "odd": taught % 2 == 1}
    labels["prime"] = pd.Series(taught).isin([2, 3, 5, 7])
    scores = {name: model.fit(seen, y).predict_proba(unseen)[:, 1] for name, y in labels.items()}
    tables = {
        "digits_fit.csv": classes[::2],
        "digits_new.csv": classes[1::2],
        "label_scores.csv": pd.DataFrame(scores),
    }
    return {
        name: table.to_csv(index_label="id", float_format="%.5f", lineterminator="\n")
        for name, table in tables.items()
    }
