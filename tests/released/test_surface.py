"""A program written against the release, commit 80c14a2, keeps working.

The records in this folder were made by that commit. Never rewrite them.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from tests.manual import run_page
from tests.released import surface

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "80c14a2.json").read_text())

pytestmark = pytest.mark.xdist_group("released")


@pytest.fixture(scope="module")
def today():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", "200")
        return surface.describe()


def test_every_name_is_still_there(today):
    assert set(RELEASED["names"]) - set(today["names"]) == set()


@pytest.mark.parametrize("part", ["attributes", "flags", "json"])
def test_nothing_is_gone(today, part):
    gone = {path: set(had) - set(today[part].get(path, ())) for path, had in RELEASED[part].items()}
    assert {path: names for path, names in gone.items() if names} == {}


# The first parameter of these has another name and takes more; the old name remains as a keyword.
# tests/open_models/test_released.py makes each old call, by position and by keyword.
RENAMED = {
    "linear model.solve": "constraints",
    "repair model.solve": "constraints",
    "repair.model": "rows",
    "ranking repair.model": "rows",
}


def accepts(new, old, renamed=None):
    """Whether every call that the old parameters allowed means the same to the new ones."""
    positional = [each[:2] for each in old if "POSITIONAL" in each[1]]
    if renamed:
        positional[1][0] = renamed
    defaults = {name: default for name, _, default in new}
    added = [each for each in new if each[0] not in {name for name, _, _ in old}]
    return (
        [each[:2] for each in new[: len(positional)]] == positional
        and all(name in defaults for name, kind, _ in old if "VAR" not in kind)
        and all(defaults[name] == default for name, _, default in old if default is not None)
        and all(default is not None or "VAR" in kind for _, kind, default in added)
    )


def test_every_call_is_still_accepted(today):
    signatures = today["signatures"]
    assert [
        path
        for path, old in RELEASED["signatures"].items()
        if path not in signatures or not accepts(signatures[path], old, RENAMED.get(path))
    ] == []


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["constrained", "repaired", "targeted", "ranking"])
def test_a_pickled_estimator_predicts_as_it_did(name):
    pickles, X, predictions = pickle.loads((HERE / "80c14a2.pickle").read_bytes())
    predicted = pickle.loads(pickles[name]).predict(np.array(X))
    assert np.asarray(predicted).tolist() == predictions[name]


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(HERE.glob("manual/*.md")), ids=lambda page: page.name)
def test_the_released_manual_runs_unchanged(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)
