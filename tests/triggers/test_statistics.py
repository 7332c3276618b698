"""Each statistic of the decision keeps its level where its null is true, and has power where it is not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from certify._backdoors.triggers.candidates import Candidate, excess
from certify._backdoors.triggers.content import Content
from certify._backdoors.triggers.decision import LEVEL, Statistics, likelihood_ratios
from certify._backdoors.triggers.representation import represent
from certify._backdoors.triggers.two_samples import same_mean, same_neighbours
from certify._data import as_sample
from certify._threat import as_unsized_threat
from tests.triggers.sets import clusters, people

seeds = st.integers(0, 999)


@given(seeds, st.integers(2, 4), st.booleans())
def test_affinities_are_those_of_means_without_the_row_and_the_forgotten_ones(seed, n_labels, is_sparse):
    generator = np.random.default_rng(seed)
    codes, values = np.arange(40) % n_labels, np.float32(generator.random((40, 5)) < 0.5)
    is_left = np.arange(5) > 0 if is_sparse else np.ones(5, bool)
    content = Content(sparse.csr_array(values) if is_sparse else values, codes)
    features = (content.features.toarray() if is_sparse else content.features) * is_left
    found = content.without(np.arange(8), is_left).affinities(np.arange(8, 40), are_known=True)
    for row, label in zip(range(8, 40), generator.integers(n_labels, size=32), strict=True):
        members = [at for at in range(8, 40) if codes[at] == label]
        products = features[members] @ features[members].T
        length = products[~np.eye(len(members), dtype=bool)].mean()
        mean = features[[at for at in members if at != row]].mean(axis=0)
        assert found[row - 8, label] == pytest.approx(features[row] @ mean - length / 2, abs=1e-4)


@given(seeds, st.floats(-2, 3))
def test_a_better_margin_is_never_more_suspect_and_honest_rows_average_at_most_about_one(seed, gap):
    honest, wrong, fresh = np.random.default_rng(seed).normal(size=(3, 2000)) + np.array([[gap], [0], [gap]])
    edges, ratios = likelihood_ratios(honest, wrong)
    assert np.all(np.diff(ratios[1:]) <= 1e-9)
    assert np.mean(ratios[np.searchsorted(edges, honest)]) < 1.05
    assert np.mean(np.log(ratios[np.searchsorted(edges, fresh)])) < 0.01


@given(st.lists(st.floats(0.01, 0.99), min_size=1, max_size=25), st.integers(0, 25))
def test_the_chance_of_so_many_relabelled_rows_is_never_understated(chances, count):
    count = min(count, len(chances))
    exact = stats.poisson_binom(chances).pmf(np.arange(count, len(chances) + 1)).sum()
    assert np.exp(-excess(count, len(chances) - count, np.mean(chances))) >= exact * (1 - 1e-9)


@pytest.mark.parametrize(("n_rows", "power"), [(10, 0.2), (80, 0.9)])
def test_a_random_sample_is_seldom_called_a_subclass_and_a_subclass_often(n_rows, power):
    points, labels = clusters(0, 3000, 12, 4)
    bins, generator = sparse.csr_array(np.float32(points > 0.5)), np.random.default_rng(0)

    def rejected(is_eligible):
        usual, others = np.split(generator.permutation(3000), [500])
        own = others[is_eligible[others]][:n_rows]
        chances = (
            same_mean(bins[own], bins[usual], 0),
            same_neighbours(points[own], points[usual], labels[usual], 40),
        )
        return np.less(chances, LEVEL)

    assert np.all(np.mean([rejected(labels >= 0) for _ in range(500)], axis=0) <= 3 * LEVEL)
    assert np.all(np.mean([rejected(labels == 0) for _ in range(10)], axis=0) >= power)


def test_honest_rows_and_label_noise_seldom_pass_for_poison():
    generator, (X, y) = np.random.default_rng(0), people(0, 1500)
    table, truth = as_sample(X, y, as_unsized_threat(None)).table, np.intp(y == "refuse")
    codes = truth ^ (generator.random(1500) < 0.2)
    data = represent(table, np.arange(1500), generator)
    content, order = data.coarse_content(codes), generator.permutation(1500)

    def tested(is_eligible, n_times):
        draws = (generator.choice(np.flatnonzero(is_eligible), 30, replace=False) for _ in range(n_times))
        return [Statistics(Candidate(0, rows, 1, None), data, content, order) for rows in draws]

    assert sum(each.is_foreign for each in tested(codes == 0, 100)) <= 2
    # A pattern that marks rows by their content alone, of which a fifth have the wrong label.
    assert sum(each.relabelled > -np.log(0.05) for each in tested(truth == 1, 60)) <= 3
    assert sum(each.is_trigger for each in tested((truth == 1) & (codes == 0), 10)) >= 9
    for each in tested((truth == 1) & (codes == 0), 3):
        chances = each.share / (each.share + (1 - each.share) * each._counted_ratios)
        # All of these carriers have the target, so the exact p-value is the product of their chances.
        assert 0 < each.relabelled <= -np.log(chances).sum() * (1 + 1e-6)
