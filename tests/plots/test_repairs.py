"""The pictures of repairs show the numbers of their results."""

import numpy as np
import pytest
from matplotlib import pyplot as plt

import cpmlc
from cpmlc.plots import plot_gaps, plot_ranking, plot_violations

LABELS = ["a", "b", "$c$"]
RULES = ["a -> b", 'b -> "$c$"']
SCORES = np.array([[0.9, 0.4, 0.8], [0.6, 0.1, 0.1], [0.1, 0.8, 0.3], [0.1, 0.2, 0.3]])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_violations_have_a_bar_for_each_broken_rule():
    repaired = cpmlc.repair(SCORES, RULES, labels=LABELS)
    for report in (repaired, cpmlc.check_labels(SCORES > 0.5, RULES, LABELS)):
        assert [bar.get_width() for bar in plot_violations(report).patches] == [2, 1]
    assert plot_violations(repaired, most=1).get_title().endswith("the first 1 of 2")
    clean = cpmlc.repair(repaired.relevant, RULES, labels=LABELS)
    assert plot_violations(clean).get_title() == "No rule is broken"


def test_a_ranking_has_a_line_from_each_old_place_to_the_new():
    ax = plot_ranking(cpmlc.repair(SCORES, RULES, labels=LABELS), 0)
    ax.figure.canvas.draw()
    assert [line.get_ydata().tolist() for line in ax.lines] == [
        [0, 0],
        [3, 2],
        [1, 1],
        [2, 2, 3, 3],
    ]


def test_a_long_ranking_keeps_its_changed_labels():
    names = [f"y{number}" for number in range(300)]
    ax = plot_ranking(cpmlc.repair([np.linspace(1, 0, 300)], "not y0", labels=names), 0)
    assert "260 labels left out" in ax.get_title()
    assert "y0" in [label.get_text() for label in ax.texts]


@pytest.mark.parametrize("objective", ["likelihood", "flips"])
def test_gaps_count_each_costlier_row_once(objective):
    found = cpmlc.verify(SCORES, np.ones((4, 3), bool), RULES, objective, LABELS)
    assert sum(bar.get_height() for bar in plot_gaps(found).patches) == (found.gap > 0).sum() > 0


def test_a_wrong_subject_is_named():
    with pytest.raises(cpmlc.InputError, match="result of verify, not a ndarray"):
        plot_gaps(SCORES)
    with pytest.raises(cpmlc.InputError, match="no ranking"):
        plot_ranking(cpmlc.repair(SCORES > 0.5, RULES, labels=LABELS), 0)


@pytest.mark.parametrize("form", ["{} {}", "{1} {0}", "{0} {1} {0}"])
def test_long_names_fit_and_stay_distinct(form):
    names = [form.format("Business and Finance > Industries > Pharmacy", word) for word in "abc"]
    result = cpmlc.repair([[0.9, 0.4, 0.7]], f'"{names[0]}" -> "{names[1]}"', labels=names)
    ax = plot_ranking(result, 0)
    ax.figure.canvas.draw()
    assert len({text.get_text() for text in ax.texts}) == 3
    for text in ax.texts:
        assert all(
            ax.figure.bbox.contains(*corner) for corner in text.get_window_extent().corners()
        )
