from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from tests.oracle import distance_matrix
from tests.torch.cases import (
    NORMS,
    RADIUS,
    Slab,
    assert_sound,
    best_gain,
    best_leads,
    linear,
    slab_rows,
    torch,
)

# isort: split
from certify._threat import norm_named
from certify._threat.tensors import perturbations_in
from certify.torch import pgd

seeds = st.integers(0, 2**32 - 1)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("bounds", [None, (0, 1)])
@settings(max_examples=20)
@given(
    seed=seeds,
    n_values=st.sampled_from([1, 2, 7, 60]),
    n_classes=st.sampled_from([2, 3, 10, 26]),
    radius=st.sampled_from([0.003, 0.03, 0.1, 0.5, 1.5]),
    scale=st.sampled_from([1e-20, 1.0, 1e20]),
    double=st.booleans(),
)
def test_finds_the_closed_form_risk(device, norm, bounds, seed, n_values, n_classes, radius, scale, double):
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(n_classes, n_values)) * rng.lognormal(size=(n_classes, 1))
    biases = rng.normal(size=n_classes) * 0.3 - weights.sum(1) / 2
    X = rng.uniform(-0.3, 1.3, (12, n_values)).clip(0, 1)
    y = np.where(rng.random(12) < 0.9, (X @ weights.T + biases).argmax(1), 0)
    model = linear(scale * weights, scale * biases, torch.float64 if double else torch.float32).to(device)
    effort = {} if seed % 4 == 1 else {"restarts": 2, "batch_size": 7}
    result = pgd(model, X, y, radius, norm=norm, bounds=bounds, steps=1, **effort)
    leads = best_leads(weights, biases, X, y, radius, norm, bounds)
    clear = np.abs(leads) > (1e-9 if double else 1e-4)
    assert np.array_equal(result.success[clear], leads[clear] > 0)
    assert_sound(result, model, X, y, bounds)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("boxed", [False, True])
@settings(max_examples=25)
@given(seed=seeds, n_values=st.integers(1, 30), radius=st.floats(0.01, 5))
def test_moves_stay_allowed_and_steps_reach_the_extreme(device, norm, boxed, seed, n_values, radius):
    rng = np.random.default_rng(seed)
    centers = rng.uniform(-0.3, 1.3, (4, n_values)).clip(0, 1)
    slopes = rng.normal(size=centers.shape) * (rng.random(centers.shape) < 0.8)
    box = (torch.tensor(0.0), torch.tensor(1.0)) if boxed else None
    ball = perturbations_in(norm_named(norm)).around(torch.tensor(centers, device=device), radius, box)
    gradient = torch.tensor(slopes, device=device)
    start = climbed = ball.sample(torch.Generator(device).manual_seed(seed))
    for _ in range(20):
        climbed = ball.step(climbed, gradient, 2 * radius)
    found = [
        m.cpu().numpy() for m in (start, ball.project(9 * gradient), climbed, ball.maximise_linear(gradient))
    ]
    for moves in found:
        assert distance_matrix(moves, np.zeros((1, n_values)), norm).max() <= radius * (1 + 1e-12)
        assert not boxed or np.abs(centers + moves - 0.5).max() <= 0.5 + 1e-12
    rooms = [(x, 1 - x) if boxed else () for x in centers]
    best = [best_gain(slope, radius, norm, *room) for slope, room in zip(slopes, rooms, strict=True)]
    assert (found[3] * slopes).sum(1) == pytest.approx(best, abs=1e-9)
    assert (found[2] * slopes).sum(1) == pytest.approx(best, rel=0.05, abs=1e-4)


def test_the_rival_within_reach_is_found_among_many_closer_scores(device):
    weights, biases = np.zeros((30, 2)), -np.linspace(0, 1, 30)
    weights[1:, 0], weights[29, 1] = 0.001, 20
    assert pgd(linear(weights, biases).to(device), np.zeros((1, 2)), [0], 0.1, steps=2).success.all()


@pytest.mark.parametrize("norm", NORMS)
def test_fixed_steps_find_the_risk_of_the_slab(device, norm):
    X, y, gaps = slab_rows()
    model, reach = Slab().to(device), {"linf": 4, "l2": 2, "l1": 1}[norm] * RADIUS
    result = pgd(model, X, y, RADIUS, norm=norm, steps=40, step_size=0.01, restarts=1)
    assert np.array_equal(result.success, gaps < reach)
    assert_sound(result, model, X, y)


def test_fixed_steps_follow_the_textbook_attack(device):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(5, 9), torch.nn.Tanh(), torch.nn.Linear(9, 4)).double()
    model, x, seen = model.to(device), torch.full((1, 5), 0.9, dtype=torch.float64, device=device), []
    y = torch.tensor([2], device=device)
    model[2].bias.data[2] += 5
    hook = model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    pgd(model, x, y, 0.3, bounds=(0, 1), steps=10, step_size=0.01, restarts=10)
    hook.remove()
    path = [point.detach() for point in seen if point.requires_grad]
    assert len(path) == 20 and len(torch.cat([path[0], path[10]]).unique(dim=0)) == 10
    for point, following in pairwise(path[:10]):
        loss = torch.nn.functional.cross_entropy(model(point.requires_grad_()), y)
        moved = point + 0.01 * torch.autograd.grad(loss, point)[0].sign()
        torch.testing.assert_close(following, moved.clamp(x - 0.3, x + 0.3).clamp(0, 1))


def test_the_limit_is_clopper_pearson_and_a_sweep_shares_delta(device):
    X, y, _ = slab_rows()
    one, sweep = (pgd(Slab().to(device), X, y, r, delta=0.02, steps=1) for r in (RADIUS, [RADIUS, 0.1]))
    test = binomtest(int(one.success.sum()), 200, alternative="greater")
    assert one.lower_bound == pytest.approx(test.proportion_ci(0.98).low)
    assert sweep.lower_bound[0] == pytest.approx(test.proportion_ci(0.99).low)


def test_the_limits_of_a_sweep_overclaim_no_more_often_than_delta(device):
    # Rows are uniform on [-1, 1] and the boundary is at 0, so the true risk equals the radius.
    model, radii = linear([[-1.0], [1.0]], [0.0, 0.0]).to(device), np.array([0.2, 0.5, 0.8])
    samples = np.random.default_rng(0).uniform(-1, 1, (200, 60, 1))
    results = [pgd(model, X, X[:, 0] > 0, radii, steps=1, restarts=1, delta=0.2) for X in samples]
    overclaims = sum((result.lower_bound > radii).any() for result in results)
    assert 10 <= overclaims <= 0.2 * len(samples)
