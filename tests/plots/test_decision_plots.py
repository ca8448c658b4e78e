"""The pictures of solutions, read back pixel by pixel where they show a partition."""

import numpy as np
import pytest
from matplotlib import pyplot as plt
from scipy import stats

from cpmlc import Cells, InputError, MultilabelProblem, RuleSet, classical, plots, read_model
from cpmlc.plots.decisions import option_colours
from tests.decision.test_prediction_sets import draw, smallest

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def shown_options(ax, rule, points):
    """The option whose colour is drawn at each point, once lines and words are taken away."""
    for artist in [*ax.lines, *ax.collections, *ax.texts]:
        artist.set_visible(False)
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())[::-1, :, :3] / 255
    columns, rows = ax.transData.transform(points).astype(int).T
    distances = np.abs(pixels[rows, columns, None] - option_colours(rule.options)).sum(axis=2)
    assert distances.min(axis=1).max() < 0.05
    return [rule.options.labels[k] for k in distances.argmin(axis=1)]


def solved(root, name):
    return read_model(root / "models" / f"{name}.toml").solve()


def test_the_papers_second_figure(root):
    solution = solved(root, "gaussians_subsets")
    ax = plots.plot_solution(solution)
    assert {label.get_text() for label in ax.texts} == set(solution.rule.options.names)
    points = [(2.5, 4), (-2.5, 4), (0, -2), (0, 4), (3, 1), (-3, 1), (0, 1.6)]
    assert shown_options(ax, solution.rule, points) == list(solution.rule.options.labels)


def test_a_partition_of_the_line(root):
    rule = solved(root, "chow").rule
    ax = plots.plot_partition(rule, bounds=(-1, 3))
    assert ax.lines[1].get_ydata().max() == pytest.approx(0.5 * stats.norm.pdf(0), rel=1e-4)
    points = [(0.2, 0.1), (0.4, 0.1), (1.6, 0.1), (1.8, 0.1)]
    assert shown_options(ax, rule, points) == ["healthy", "reject", "reject", "ill"]


def test_a_value_decided_at_random_is_split_in_height():
    cells = Cells.from_densities([stats.poisson(3), stats.poisson(7)])
    rule = classical.neyman_pearson([0, 1], 0.05).solve(cells).rule
    ax = plots.plot_partition(rule)
    split = rule.distribution_points([6])[0, 0] * ax.get_ylim()[1]
    assert shown_options(ax, rule, [(6, 0.95 * split), (6, 1.05 * split)]) == [0, 1]


def test_the_simplex():
    scores = RANDOM.dirichlet(np.ones(3), 50)
    rule = classical.ha(["a", "$b^", "c"], 0.2).solve(Cells.from_scores(scores)).rule
    ax = plots.plot_simplex(rule, scores=scores)
    rows = np.array([[8, 1, 1], [1, 8, 1], [1, 1, 8], [1, 4, 5], [3, 3, 4]]) / 10
    points = rows @ [[0, 0], [1, 0], [0.5, 3**0.5 / 2]]
    assert len(ax.collections[-1].get_offsets()) == 50
    assert shown_options(ax, rule, points) == ["a", "$b^", "c", ("$b^", "c"), "reject"]


def test_thresholds_have_a_band_for_each_group():
    cells = Cells.from_scores(np.tile(np.linspace(0, 1, 101), 2), groups=np.repeat(["f", "m"], 101))
    solution = classical.bayes([0, 1], subject_to=["rate(1)[m] >= 0.8"]).solve(cells)
    ax = plots.plot_solution(solution)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["f", "m"]
    points = [(score, band) for band in ax.get_yticks() for score in (0.1, 0.35, 0.6)]
    assert shown_options(ax, solution.rule, points) == [0, 0, 1, 0, 1, 1]


def test_three_classes_have_a_simplex_for_each_group():
    cells = Cells.from_scores(RANDOM.dirichlet(np.ones(3), 40), groups=np.arange(40) % 2)
    solution = classical.demographic_parity(range(3)).solve(cells)
    panels = plots.plot_solution(solution).figure.axes
    assert [ax.get_title() for ax in panels] == ["group 0", "group 1"]
    with pytest.raises(InputError, match="pass group="):
        plots.plot_simplex(solution)


def test_many_classes_show_how_each_is_decided():
    solution = classical.bayes(range(5)).solve(Cells.from_scores(RANDOM.dirichlet(np.ones(5), 99)))
    (image,) = plots.plot_solution(solution).images
    assert image.get_array().data == pytest.approx(solution.confusion / solution.confusion.sum(0))


def test_labels_show_their_hits_and_errors():
    rules = RuleSet.from_clauses([[-1, 2]], ["dog", "animal"])
    solution = MultilabelProblem(rules).solve(np.array([[0.2, 0.9], [0.7, 0.9]]))
    ax = plots.plot_solution(solution)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["animal", "dog"]
    widths = [[bar.get_width() for bar in bars] for bars in ax.containers]
    assert widths == pytest.approx(np.array([[0.9, 0.35], [0, 0.1], [0.1, 0.15]]))


def test_the_tradeoff_marks_bounds_that_cannot_be_met():
    problem = classical.bayes([0, 1], cost=[[0, 9], [1, 0]], subject_to=["error <= 0.3"])
    tradeoff = problem.tradeoff(Cells.from_masses([[3, 1], [1, 3]]), bounds=[0.5, 0.1, 0.25])
    _, given = plt.subplots()
    curve, failures, written = plots.plot_tradeoff(tradeoff, given).lines
    assert curve.get_xydata()[1:] == pytest.approx(np.array([[0.25, 1.25], [0.5, 0.5]]))
    assert (list(failures.get_xdata()), written.get_xdata()[0]) == ([0.1], 0.3)


@pytest.mark.parametrize("name", ["plot_partition", "plot_simplex", "plot_tradeoff"])
def test_a_picture_that_does_not_fit_is_refused(name):
    solution = classical.bayes([0, 1]).solve(Cells.from_scores([0.2, 0.7]))
    for subject in (solution, "text"):
        with pytest.raises(InputError):
            getattr(plots, name)(subject)
    assert not plt.get_fignums()


def test_sets_show_their_sizes_and_each_classes_coverage():
    scores, y = draw(400)
    solution = smallest("error <= 0.1").solve(Cells.from_scores(scores, y), randomize=False)
    sets = solution.rule.sets(scores)
    coverage = np.bincount(y, sets[np.arange(400), y]) / np.bincount(y)
    sizes, classes = plots.plot_sets(solution, scores, y).figure.axes
    shares = np.bincount(sets.sum(axis=1))[1:] / 400
    assert [bar.get_height() for bar in sizes.patches] == pytest.approx(shares)
    assert classes.lines[0].get_ydata() == pytest.approx(np.sort(coverage))
    dots = plots.plot_solution(solution).lines[0]
    assert dots.get_xdata() == pytest.approx(np.bincount(y, sets.sum(axis=1)) / np.bincount(y))
    assert dots.get_ydata() == pytest.approx(coverage)
