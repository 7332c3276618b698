"""Each exact risk against a count over fresh draws."""

import numpy as np
import pytest

from certify.datasets import GappedSegment, LongTail, Sphere, ThinSlab, TwoCubes
from tests.oracle import distance_matrix

N_PROBES = 40_000
TOLERANCE = 0.01  # Four standard deviations at most.


def probes_of(data):
    return data.sample(N_PROBES, rng=1)


def memorizer_share(data, sample, radius, norm, at_boundary=False):
    probes, wrong = probes_of(data), sample.mislabelled
    near = distance_matrix(probes.X, sample.X[wrong], norm) <= radius
    return ((near & (probes.y[:, None] != sample.y[wrong])).any(axis=1) | at_boundary).mean()


@pytest.mark.parametrize(
    "data",
    [
        Sphere(3),
        TwoCubes(4, 0.2, 0.3),
        LongTail(3, 50),
        LongTail(3, 50, noise_in_tail=True),
        GappedSegment(10, 0.1),
        ThinSlab(),
    ],
)
def test_a_sample_has_the_noise_rate_and_follows_its_seed(data):
    sample = data.sample(N_PROBES, noise_rate=0.2)
    assert sample.X.shape == (N_PROBES, data.n_dimensions)
    assert sample.mislabelled.mean() == pytest.approx(0.2, abs=TOLERANCE)
    assert (sample.y_clean == data.label(sample.X)).all()
    assert (sample.X == data.sample(N_PROBES).X).all()
    assert (sample.X != probes_of(data).X).any()


@pytest.mark.parametrize(("n_dimensions", "radius"), [(2, 0.1), (3, 0.2), (8, 0.7), (8, 3)])
def test_the_sphere(n_dimensions, radius):
    sphere = Sphere(n_dimensions)
    X, sample = probes_of(sphere).X, sphere.sample(20, noise_rate=0.2)
    at_boundary = np.abs(X[:, 0] - 0.5) <= radius
    np.testing.assert_allclose(np.linalg.norm(X, axis=1), 1)
    assert (sphere.label(X) == (X[:, 0] > 0.5)).all()
    assert sphere.boundary_risk(radius) == pytest.approx(at_boundary.mean(), abs=TOLERANCE)
    in_ball = distance_matrix(X[:1], X, "l2") <= radius
    assert sphere.ball_mass(radius) == pytest.approx(in_ball.mean(), abs=TOLERANCE)
    least, most = sphere.memorizer_risk_range(sample, radius)
    assert least - TOLERANCE <= memorizer_share(sphere, sample, radius, "l2", at_boundary) <= most + TOLERANCE


def test_a_band_of_the_ordinary_sphere_has_the_mass_of_its_height():
    assert Sphere(3).boundary_risk(0.2) == pytest.approx(0.2)


@pytest.mark.parametrize(("n_dimensions", "widest"), [(2, 1), (20, 1e-6)])
def test_the_two_cubes(n_dimensions, widest):
    cubes = TwoCubes(n_dimensions, side=0.2, share=0.3)
    sample = cubes.sample(40, noise_rate=0.3)
    counted = (distance_matrix(sample.X, probes_of(cubes).X, "linf") <= 0.15).mean(axis=1)
    np.testing.assert_allclose(cubes.ball_masses(sample.X, 0.15), counted, atol=TOLERANCE)
    least, most = cubes.memorizer_risk_range(sample, 0.2)
    assert 0.29 < least - TOLERANCE / 2 <= memorizer_share(cubes, sample, 0.2, "linf") <= most + TOLERANCE
    assert most - least < widest


@pytest.mark.parametrize("radius", [0, 0.05, 0.3, 2])
@pytest.mark.parametrize("noise_in_tail", [False, True])
def test_the_long_tail(radius, noise_in_tail):
    data = LongTail(3, 40, noise_in_tail=noise_in_tail)
    sample, X = data.sample(100, noise_rate=0.15), probes_of(data).X
    assert set(np.floor(X[:, 0])) == set(range(1, 44))
    assert (X % 1).max() < 0.5
    assert (X < 4).mean() == pytest.approx(0.5, abs=TOLERANCE)
    assert (sample.X[sample.mislabelled].min() >= 4) == noise_in_tail
    counted = memorizer_share(data, sample, radius, "linf")
    assert data.memorizer_risk(sample, radius) == pytest.approx(counted, abs=TOLERANCE)


@pytest.mark.parametrize("half_width", [0, 0.1, 0.6, 30])
@pytest.mark.parametrize(("norm", "sideways"), [("l1", 0.5), ("l2", 0.75**0.5), ("linf", 1)])
def test_t_shapes_fit_the_sample_and_have_their_stated_risk(half_width, norm, sideways):
    segment = GappedSegment(width=20, radius=0.25)
    sample, probes = segment.sample(40, noise_rate=0.15), probes_of(segment)
    shapes = segment.t_shapes(sample, half_width)
    assert (shapes.predict(sample.X) == sample.y).all()
    assert (shapes.predict(probes.X) == probes.y).all()
    # A probe's ball meets a head, if at all, at half the radius off the data, and a stem at its foot.
    fooled = (distance_matrix(probes.X, sample.X[sample.mislabelled], norm) <= 0.25).any(axis=1)
    for across in np.linspace(-0.25, 0.25, 9) * sideways:
        for up in (-0.125, 0.125):
            fooled |= shapes.predict(probes.X + np.array([across, up])) != probes.y
    assert shapes.risk(norm=norm) == pytest.approx(fooled.mean(), abs=TOLERANCE)
    counted = memorizer_share(segment, sample, 0.25, norm)
    assert segment.memorizer_risk(sample) == pytest.approx(counted, abs=TOLERANCE)


def test_with_no_noise_there_is_no_risk():
    segment, tail, cubes = GappedSegment(20, 0.25), LongTail(2, 9), TwoCubes(2, 0.1, 0.1)
    assert segment.t_shapes(segment.sample(50), 5).risk() == 0
    assert np.abs(probes_of(segment).X[:, 0] - 10).min() == pytest.approx(0.5, abs=0.01)
    assert tail.memorizer_risk(tail.sample(50), 1) == 0
    assert cubes.memorizer_risk_range(cubes.sample(50), 1) == (0, 0)


def test_the_slab():
    probes = probes_of(ThinSlab())
    np.testing.assert_allclose(probes.X.std(axis=0), [12**-0.5, 0.1, 0.001], rtol=0.02)
    assert (probes.y == (probes.X[:, 0] > 0.5)).all()
    at_boundary = np.abs(probes.X[:, 0] - 0.5) <= 0.04
    assert ThinSlab().boundary_risk(0.04) == pytest.approx(at_boundary.mean(), abs=TOLERANCE)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Sphere(1), "n_dimensions must be at least 2"),
        (lambda: TwoCubes(2, side=2, share=0.1), "side must be"),
        (lambda: GappedSegment(1, 0.25), "below a quarter of width"),
        (lambda: LongTail(1, 9, noise_in_tail=True).sample(9, noise_rate=0.6), "at most 0.5"),
        (lambda: ThinSlab().sample(9, noise_rate=2), "noise_rate must be"),
        (lambda: LongTail(1, 9).memorizer_risk(ThinSlab().sample(9), 1), "have length 3, not 1"),
    ],
)
def test_a_refusal_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
