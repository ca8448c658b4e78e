import gzip
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from cpmlc import Cells, CpmlcError, DecisionProblem, InputError, read_model
from cpmlc.errors import LimitError, ParseError

SAMPLE = Path(__file__).parent / "formats" / "model-1.toml"
TEXT = SAMPLE.read_text(encoding="utf-8")
TWO = 'classes = ["a", "b"]\n'
NORMAL = 'kind = "normal"\nmean = 0\ncovariance = 1\n'
FIRST = f"{TWO}[densities.a]\n{NORMAL}"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "model.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def test_the_sample_file_means_what_it_says():
    mixture = {"weights": [1, 3], "means": [[-2, 2], [2, -2]]}
    densities = [
        stats.multivariate_normal([0, 0]),
        stats.multivariate_normal([2, 2], [1, 2]),
        {"kind": "mixture", "covariances": [1, [[1, 0.5], [0.5, 1]]], **mixture},
    ]
    expected = DecisionProblem(
        ["well", "very ill", 3],
        ["well", "very ill", ("well", 3), "refer", "reject"],
        cost=[[0, 4, 1], [1, 0, 1], [0.1, 4, 0.1], [0.4] * 3, [0.5] * 3],
        subject_to={"safe": 'miss("very ill") <= 0.02', "cheap": "rate(refer) <= 0.1"},
    ).solve(Cells.from_densities(densities, [0.7, 0.1, 0.2], 40, [(-6, 6)] * 2))
    solution = read_model(SAMPLE).solve()
    assert solution.objective == pytest.approx(expected.objective)
    assert solution.multipliers == pytest.approx(expected.multipliers)


def curled(text):
    text = re.sub(r"'(miss.*?)'", lambda match: f"‘{match[1].replace(chr(34), '§')}’", text)
    return re.sub(r'"(.*?)"', r"“\1”", text).replace("§", '"')


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n"),
        gzip.compress(TEXT.encode()),
        curled(TEXT),
        TEXT.replace(" = ", "\u00a0=\u00a0").replace("-", "−"),
    ],
    ids=["mark", "utf-16", "windows", "crlf", "gzip", "curly quotes", "typeset"],
)
def test_a_file_as_people_save_it(content, saved):
    model, clean = read_model(saved(content)), read_model(SAMPLE)
    assert model.arguments == clean.arguments
    assert (model.cells().masses == clean.cells().masses).all()


def test_classes_default_to_those_of_the_densities(saved):
    tables = '[densities.b]\nkind = "poisson"\nmu = 1\n[densities.a]\nkind = "binom"\nn = 1\np = 0'
    solution = read_model(saved(tables)).solve()
    assert solution.rule.classes == ("b", "a")
    assert solution.objective == pytest.approx(stats.poisson(1).pmf(0) / 2)


def test_masses_by_group(saved):
    cells = read_model(saved(TWO + "[masses]\ny = [[1, 2]]\nx = [[3, 0], [0, 4]]")).cells()
    assert cells.group_names == ("x", "y")
    assert (10 * cells.margins).round(9).tolist() == [[3, 4], [1, 2]]


def test_a_multilabel_model_finds_its_rules_beside_it(saved):
    path = saved("rules = ['a.rules', 'more\\b.cnf']\nlabels = ['x', 'y']\nminimize = 'errors'")
    model = read_model(path)
    assert model.multilabel
    assert model.rules == (path.parent / "a.rules", path.parent / "more" / "b.cnf")
    assert (model.labels, model.arguments) == (("x", "y"), {"minimize": "errors"})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "needs its classes"),
        (TWO, "needs scores"),
        (TWO + 'minimise = "error"', "line 2: unknown key 'minimise'. Did you mean 'minimize'?"),
        (TWO + "[density.a]", "line 2: unknown key 'density'. Did you mean 'densities'?"),
        (TWO + "minimize = 3", "line 2: minimize cannot be 3"),
        (TWO + "version = 3", "up to version 2"),
        (TWO + "resolution = 9", "only in a model with densities"),
        (TWO + "rules = 'a.rules'", "cannot also have classes"),
        ("rules = [1]", "names of files"),
        (TWO + "subject_to = ['miss(c) <= 1']", "Unknown class 'c'"),
        (TWO + "[subject_to]\nminimize = 'error'", "line 3: minimize must stand above"),
        (FIRST + "options = 'reject'", "line 6: options must stand above"),
        (FIRST + "resolution = 9", "line 6: resolution must stand above"),
        (FIRST, "table for the class b"),
        (FIRST + f"[densities.B]\n{NORMAL}", "Did you mean 'b'?"),
        (FIRST + f"[densities.b]\nprior = 0.5\n{NORMAL}", "every density a prior"),
        (FIRST + f"[densities.b]\npriors = 0.5\n{NORMAL}", "Did you mean 'prior'?"),
        (FIRST + "[densities.b]\nmean = 0", "needs a kind"),
        (FIRST + "[densities.b]\nkind = 'gaussian'", "Did you mean 'normal'?"),
        (FIRST + "[densities.b]\nkind = 'describe'", "Unknown kind"),
        (FIRST + "[densities.b]\nkind = 'gamma'", "needs a."),
        (FIRST + "[densities.b]\nkind = 'expon'\nscal = 2", "Did you mean 'scale'?"),
        (FIRST + "[densities.b]\n" + NORMAL.replace("1", "-1"), "positive definite"),
        (FIRST + "[densities.b]\n" + NORMAL.replace("0", "nan"), "finite"),
        (TWO + "[masses]\nx = 3", "a list of cells"),
    ],
)
def test_a_fault_names_the_file_and_the_cause(content, cause, saved):
    with pytest.raises(InputError) as caught:
        read_model(saved(content)).solve()
    assert cause in str(caught.value)
    assert "model.toml" in str(caught.value)


@pytest.mark.parametrize(
    ("content", "place"),
    [
        ("options = reject", (2, 11)),
        ('subject_to = [\n  "error <= 1"\n  "size <= 1"]', (4, 3)),
        ('subject_to = ["error <= 1",', (2, 28)),
        ('# "error < 1"\nsubject_to = [\n  "size <= 1", "error < 1",\n]', (4, 23)),
        ('minimize = """\nerror +\n  * reject"""', (4, 3)),
    ],
)
def test_a_syntax_error_has_its_place_in_the_file(content, place, saved):
    with pytest.raises(ParseError, match=r"model\.toml, line") as caught:
        read_model(saved(TWO + content))
    assert (caught.value.line, caught.value.column) == place


@pytest.mark.parametrize(
    "content", ["cost = " + "[" * 100_000, "a." * 100_000 + "a = 1"], ids=["lists", "keys"]
)
def test_nesting_is_limited(content, saved):
    with pytest.raises(LimitError):
        read_model(saved(content))


VALUES = ["0", "-1", "1e400", "true", "''", "'error'", "[]", "[[]]", "['x']", "[1, 2]", "{}"]
VALUES += ["{a = 1}", "[{}]", "1979-05-27", "[1979-05-27, 07:32:00]", "9" * 400, "9" * 5000, '"']
ASSIGNMENTS = list(re.finditer(r"(?m)(?<= = ).*$", TEXT))


@settings(max_examples=200)
@given(st.sampled_from(ASSIGNMENTS), st.sampled_from(VALUES))
@pytest.mark.filterwarnings("ignore::cpmlc.CpmlcWarning")
def test_any_value_gives_a_solution_or_one_of_our_errors(tmp_path_factory, assignment, value):
    path = tmp_path_factory.getbasetemp() / "changed.toml"
    path.write_text(TEXT[: assignment.start()] + value + TEXT[assignment.end() :], encoding="utf-8")
    try:
        assert read_model(path).solve().status == "optimal"
    except CpmlcError as fault:
        assert len(str(fault)) < 1_000
