"""The sample sizes of Paleka and Sanyal's theorems, as exact integers of any size."""

import math
from fractions import Fraction

from certify._core.arguments import as_count, as_fraction

_LOGARITHM_ROUNDING = 1 + 2.0**-50


def required_samples(
    n_balls: int, mass: float, noise_rate: float, *, n_classes: int, delta: float = 0.05
) -> int:
    """Count the training rows from which Theorem 2 guarantees an adversarial risk of `mass / 4`.

    It is 4KN / (mass * noise_rate) * ln(KN / delta), rounded up, for K classes and N balls. With that many
    rows, and with probability at least 1 - delta, every classifier that fits the noisy labels has that risk.
    Corollary 3 is the case `mass=1`. The quarter is the paper's: the same count proves three quarters, as
    docs/label-noise.md shows.

    Both numbers must describe the distribution. A cover of a sample holds all of that sample and says
    nothing about other inputs: to start from rows, use `choose_region`.

    Parameters
    ----------
    n_balls : int
        How many balls of half the attack's radius cover the region. Any size, such as `5**784`.
    mass : float
        The region's probability, or a lower limit on it.
    noise_rate : float
        The probability that a label is changed, or a lower limit on it.
    n_classes : int
        Counts every true class, seen or not.
    delta : float

    Returns
    -------
    int

    Examples
    --------
    >>> import certify
    >>> certify.required_samples(100, 0.5, 0.1, n_classes=2)
    132705
    >>> len(str(certify.required_samples(5**784, 1, 0.1, n_classes=10)))
    554
    """
    n_pairs = as_count(n_balls, "n_balls") * as_count(n_classes, "n_classes", least=2)
    return _rows_to_hit(n_pairs, 4, as_fraction(mass, "mass", one=True), noise_rate, delta)


def theorem1_samples(n_balls: int, least_mass: float, noise_rate: float, *, delta: float = 0.05) -> int:
    """Count the training rows that Theorem 1 (Sanyal, Dokania, Kanade and Torr) needs, for comparison.

    It is N / (least_mass * noise_rate) * ln(N / delta), and guarantees a risk of the balls' whole mass. In
    return it assumes that each ball holds one class only, and that no ball is light.

    Parameters
    ----------
    n_balls : int
        The number of balls of half the attack's radius.
    least_mass : float
        The theorem's c2: every ball has a probability of at least `least_mass / n_balls`.
    noise_rate, delta : float

    Examples
    --------
    >>> import certify
    >>> certify.theorem1_samples(100, 0.01, 0.1)
    760091
    """
    mass = as_fraction(least_mass, "least_mass", one=True)
    return _rows_to_hit(as_count(n_balls, "n_balls"), 1, mass, noise_rate, delta)


def theorem11_samples(n_flips: int, proxy_risk: float, noise_rate: float, *, delta: float = 0.05) -> int:
    """Count the rows from which uniform noise has half of a poisoner's proxy risk, at twice the radius.

    It is 2N / (proxy_risk * noise_rate) * ln(N / delta) for N flips. `proxy_risk` must be the distribution's,
    or a lower limit on it: the coverage of `worst_poisoning` is neither. To start from rows, use
    `match_poisoner`.

    Examples
    --------
    >>> import certify
    >>> certify.theorem11_samples(100, 0.5, 0.1)
    30404
    """
    mass = as_fraction(proxy_risk, "proxy_risk", one=True)
    return _rows_to_hit(as_count(n_flips, "n_flips"), 2, mass, noise_rate, delta)


def _rows_to_hit(n_sets: int, factor: int, mass: float, noise_rate: float, delta: float) -> int:
    rate = as_fraction(noise_rate, "noise_rate")
    logarithm = (math.log(n_sets) - math.log(as_fraction(delta, "delta"))) * _LOGARITHM_ROUNDING
    return math.ceil(factor * n_sets * Fraction(logarithm) / (Fraction(mass) * Fraction(rate)))
