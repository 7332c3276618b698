"""The bounds of the later rounds, against the values of tiny networks on a grid that fills the region."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.torch.cases import NORMS, analyzer_of, linear, nn, torch
from tests.torch.test_proofs import Forward, perceptron

# isort: split
from certify import model_risk
from certify._models.networks.bound_propagation import DualVariables
from certify._models.networks.branch_and_bound import prove_leads
from certify._models.networks.envelopes import bound_by_envelopes
from certify._models.networks.graph import ReluNode
from certify._models.networks.proofs import ProofSettings, relaxed
from certify._threat.tensors import InputRegion

SEEDS, PASSES, SPLITS = st.integers(0, 999), ProofSettings(10**6), ProofSettings(10**6, 8, 0, 256)
LEADS, BOTH = torch.tensor([[1.0, -1.0], [-1.0, 1.0]], dtype=torch.float64), torch.zeros(2, dtype=torch.int64)


def examples(count):
    return settings(max_examples=count, deadline=None, derandomize=True)


def unhurried():
    pass


def region_of(model, rows, radius, norm="linf"):
    """The module's graph, and the region around the rows."""
    analyzer = analyzer_of(model, rows, radius, norm)
    analyzer.prove(rows, np.zeros(len(rows), int), 0)
    return analyzer.trace.network, InputRegion.around(rows, analyzer.moves, torch.device("cpu"))


def grid(row, radius, count, norm="linf"):
    steps = torch.cartesian_prod(*[torch.linspace(-1, 1, count, dtype=torch.float64)] * len(row))
    return torch.tensor(row) + radius * steps[steps.norm(float(norm[1:]), 1) <= 1]


def unit_inputs(network, points):
    layers = [node for node in network.nodes.values() if isinstance(node, ReluNode)]
    return torch.cat([network.evaluate(points, layer.source) for layer in layers], 1)


def least_leads(model, points):
    return (model(points.to(next(model.parameters()).dtype)).detach().double() @ LEADS.T).amin(0)


def pooled(seed, *, deep=True):
    first, _, second, _, last = perceptron(seed, 2, 12, 3, 2)
    second = nn.Sequential(perceptron(seed, 3, 3), nn.ReLU()) if deep else nn.Identity()
    pool = nn.Sequential(nn.Unflatten(1, (1, 2, 6)), nn.MaxPool2d(2), nn.Flatten())
    return nn.Sequential(first, nn.ReLU(), pool, second, last)


@examples(6)
@given(SEEDS, st.sampled_from(NORMS))
def test_splits_narrow_the_hidden_units_to_about_their_true_ranges(seed, norm):
    row = np.random.default_rng(seed).normal(size=(1, 2)) / 4
    network, region = region_of(perceptron(seed, 2, 6, 6, 4, 2), row, 1, norm)
    inputs = unit_inputs(network, grid(row[0], 1, 101, norm))
    loose, tight = (relaxed(network, region, each, unhurried)[0] for each in (PASSES, SPLITS))
    assert (tight.lower <= inputs.amin(0)).all() and (tight.upper >= inputs.amax(0)).all()
    true = replace(tight, lower=inputs.amin(0), upper=inputs.amax(0))
    before, after = (each.chords[1].sum() - true.chords[1].sum() for each in (loose, tight))
    assert after < before / 2


@examples(20)
@given(SEEDS, st.booleans())
def test_any_dual_variables_give_a_bound_that_holds_on_the_splits_side(seed, has_pool):
    rng = np.random.default_rng(seed)
    model, row = pooled(seed) if has_pool else perceptron(seed, 2, 3, 3, 2), rng.normal(size=(1, 2)) / 4
    network, region = region_of(model, row, 0.5)
    points, shape = grid(row[0], 0.5, 41), (1, 400, network.n_units)
    relaxation, signs = relaxed(network, region, PASSES, unhurried)[0], unit_inputs(network, points).sign()
    sides = signs[rng.integers(len(points))] * torch.tensor(rng.random(shape[2]) < 0.3)
    multipliers = rng.normal(size=shape) * (rng.random(shape) < 1 / shape[2])
    dual = DualVariables(torch.tensor(rng.random(shape).round(1)), torch.tensor(multipliers))
    bound = relaxation.split(sides[None, None]).bound(network.last, LEADS.repeat(200, 1)[None], dual)
    assert (bound.values.view(-1, 2) <= least_leads(model, points[(signs * sides >= 0).all(1)])).all()


@examples(8)
@given(SEEDS)
def test_the_plane_lies_above_a_maximum_and_not_above_its_interval(seed):
    model, row = pooled(seed, deep=False), np.zeros((1, 2))
    network, region = region_of(model, row, 0.5)
    relaxation, points = relaxed(network, region, ProofSettings(0), unhurried)[0], grid(row[0], 0.5, 41)
    for node, plane in relaxation.planes.items():
        first, second = (network.evaluate(points, each) for each in network.maxima[node])
        assert (
            plane.first * first + plane.second * second + plane.offset >= first.maximum(second) - 1e-12
        ).all()
    picks = torch.eye(3, dtype=torch.float64)[None]
    tops = -relaxation.bound(max(network.maxima), -picks).values
    true = network.evaluate(points, max(network.maxima)).amax(0)
    chords = -replace(relaxation, planes={}).bound(max(network.maxima), -picks).values
    assert (tops >= true).all() and (tops - true).sum() <= (chords - true).sum()


def is_proved_by_splits(seed, has_pool, least):
    """Of a network whose least lead on a grid is shifted to this value."""
    model, row = pooled(seed, deep=False) if has_pool else perceptron(seed, 2, 5, 4, 2), np.zeros((1, 2))
    model[-1].bias.data[0] += least - least_leads(model, grid(row[0], 0.5, 101))[0]
    network, region = region_of(model, row, 0.5)
    return prove_leads(relaxed(network, region, PASSES, unhurried)[0], BOTH[:1], LEADS[:1], 64, unhurried)[0]


@examples(10)
@given(SEEDS, st.booleans())
def test_splits_prove_no_lead_that_falls_just_below_0(seed, has_pool):
    assert not is_proved_by_splits(seed, has_pool, -1e-4)


@pytest.mark.parametrize("has_pool", [False, True])
def test_splits_prove_a_lead_that_stays_just_above_0(has_pool):
    assert is_proved_by_splits(6, has_pool, 0.1)


def with_shortcut(x, first, second, last):
    hidden = first(x).relu()
    return last(second(hidden).relu() + hidden[:, :4] + x[:, :1])


@examples(4)
@given(SEEDS, st.sampled_from([8, 200]))
def test_a_condensed_network_has_the_modules_scores_within_its_slack(seed, width):
    model, row = Forward(with_shortcut, *perceptron(seed, 2, width, 4, 2)[::2]), np.full((1, 2), 0.5)
    network, region = region_of(model, row, 0.1)
    relaxation, condenser = relaxed(network, region, SPLITS._replace(steps=0), unhurried)
    small, points = condenser.with_outputs(relaxation, network.last, torch.arange(2)), grid(row[0], 0.1, 21)
    inputs, scores = unit_inputs(small.network, points), small.network.evaluate(points, small.network.last)
    assert small.network.n_units < (network.n_units if width == 8 else network.n_units / 4)
    assert (small.lower <= inputs).all() and (inputs <= small.upper).all()
    assert torch.allclose(scores, network.evaluate(points, network.last), rtol=0, atol=1e-10)
    assert (small.bound(small.network.last, LEADS[None]).values <= least_leads(model, points)).all()


@examples(10)
@given(SEEDS, st.sampled_from([(3, 12, 2), (3, 8, 4, 2)]))
def test_envelopes_bound_the_leads_of_each_row(seed, widths):
    model, rows = perceptron(seed, *widths), np.random.default_rng(seed).normal(size=(2, 3)) / 2
    network, region = region_of(model, rows, 0.5)
    relaxation, owners = relaxed(network, region, PASSES, unhurried)[0], torch.tensor([0, 0, 1, 1])
    bounds = bound_by_envelopes(relaxation, owners, LEADS.repeat(2, 1), unhurried)
    true = torch.cat([least_leads(model, grid(row, 0.5, 21)) for row in rows])
    assert bounds.isfinite().all() and (bounds <= true).all()


def test_envelopes_are_nearly_exact_where_chords_are_not():
    # relu(a + b) + relu(a - b + 2) reaches 4 on the square. The first one's chord adds 1 to that at (1, -1).
    first, last = linear([[1.0, 1.0], [1.0, -1.0]], [0, 2]), linear([[0.0, 0.0], [1.0, 1.0]], [0, 0])
    network, region = region_of(nn.Sequential(first, nn.ReLU(), last), np.zeros((1, 2)), 1)
    relaxation = relaxed(network, region, PASSES, unhurried)[0]
    assert relaxation.bound(network.last, LEADS[None, :1]).values < -5
    assert -4.1 < bound_by_envelopes(relaxation, BOTH[:1], LEADS[:1], unhurried) < -4


@pytest.mark.parametrize("round_index", [2, 4])
@pytest.mark.parametrize("sign", [1, -1])
def test_no_later_round_proves_a_lead_that_float32_rounds_away(round_index, sign):
    # In float32, x + 2**25 - 2**25 is a multiple of 2 or 4, so 2.1 turns into 4 and 1.9 into 0.
    row, level = np.array([[1.6 if sign > 0 else 2.4]]), 2 + sign
    for dtype, expected in ((torch.float32, False), (torch.float64, True)):
        shifts = (
            linear([[1.0]], [2.0**25], dtype),
            linear([[1.0], [1.0]], [-(2.0**25), -(2.0**25) - 2], dtype),
        )
        last = linear([[0.0, 0.0], [sign, sign / 8]], [sign * level, 0], dtype)
        model = nn.Sequential(*shifts, nn.ReLU(), last)
        assert (least_leads(model, grid_of_one(row, 0.5))[0] > 0) == expected
        assert analyzer_of(model, row, 0.5).prove(row, np.array([0]), round_index)[0][0] == expected


def test_envelopes_allow_for_the_rounding_of_the_last_layer():
    # In real arithmetic the lead is x, at least 0.5. In float32, 2**25 + x is 2**25.
    model, row = nn.Sequential(nn.ReLU(), linear([[1.0], [0.0]], [2.0**25] * 2)), np.ones((1, 1))
    network, region = region_of(model, row, 0.5)
    bound = bound_by_envelopes(relaxed(network, region, PASSES, unhurried)[0], BOTH[:1], LEADS[:1], unhurried)
    assert -np.inf < bound <= least_leads(model, grid_of_one(row, 0.5))[0] == 0


def grid_of_one(row, radius):
    return torch.tensor(row + np.linspace(-radius, radius, 11)[:, None])


def test_by_default_a_row_is_proved_that_splits_of_the_leads_alone_leave_open():
    model, row = perceptron(0, 6, 16, 16, 16, 2), np.zeros((1, 6))
    with torch.no_grad():
        model[-1].bias[0] += 20 - least_leads(model, grid(row[0], 0.5, 5))[0]
    assert not analyzer_of(model, row, 0.5).prove(row, np.array([0]), 3)[0][0]
    assert model_risk(model, row, [0], 0.5).safe[0]


def test_a_proof_finds_the_attack_that_no_gradient_leads_to():
    # The one unit is dead but for a corner of the box, which no random start hits.
    needle = nn.Sequential(linear(np.ones((1, 40)), [-39.5]), nn.ReLU(), linear([[0.0], [1.0]], [0.25, 0]))
    needle[0].weight.data[0, ::2] *= -1
    row, analyzer = np.zeros((1, 40)), analyzer_of(needle, np.zeros((1, 40)), 1)
    assert not analyzer.attack(row, np.array([0]), 0, np.random.default_rng(0))[0][0]
    result = model_risk(needle, row, [0], 1)
    assert result.attacked[0] and needle(torch.tensor(result.examples).float()).argmax() == 1
