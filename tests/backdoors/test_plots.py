import pytest
from matplotlib.figure import Figure

import certify

X, y = (
    [[0, 0], [1, 0], [0, 0], [8, 0], [9, 0], [8, 0], [0.2, 0]],
    ["$a", "$a", "$a", "$b$", "$b$", "$b$", "$b$"],
)
LEARNER = certify.RobustLinearClassifier(0.5)


def drawn(result):
    ax = Figure().subplots()
    assert result.plot(ax) is ax
    ax.figure.draw_without_rendering()
    assert ax.get_xlabel() and "Assumptions:" in str(result)
    return ax


@pytest.mark.parametrize(
    ("make", "bars"),
    [
        (lambda: certify.conflict_bound(X, y, 0.5), [1 / 4, 1 / 3]),
        (lambda: certify.screen(X, y, 0.5, max_loss=0.2, learner=LEARNER), [1 / 7, 1 / 7]),
        (
            lambda: certify.fit_filtered(X, y, filter=lambda X, y: [True] * 6 + [False], learner=LEARNER),
            [0, 1 / 4],
        ),
        (lambda: certify.filter_backdoors(X, y, threat=0.5), [1 / 4, 1]),
        (lambda: certify.margin_test(X[:6], y[:6], 1), [3.5, 3.5]),
    ],
)
def test_the_bars_show_the_results_figures(make, bars):
    assert [bar.get_width() for bar in drawn(make()).patches] == pytest.approx(bars)


@pytest.mark.parametrize(
    ("make", "heights"),
    [
        (lambda: certify.memorization_capacity(X), [0, 1]),
        (lambda: certify.sign_change_capacity([0.5], 5), [1, -1]),
        (lambda: certify.backdoor_cost([1, 0], [[-1, 0], [-1, 1]]), [0.25, 0.5]),
    ],
)
def test_the_steps_show_the_results_figures(make, heights):
    assert drawn(make()).patches[0].get_data().values == pytest.approx(heights)
