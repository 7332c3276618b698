"""The data of Appendix G, on which a small network grows the T shapes of Theorem 7."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_radius

from ._sample import Distribution, Points

_SPREADS = (0.1, 0.001)


@dataclass(frozen=True)
class ThinSlab(Distribution):
    """X uniform on [0, 1]; Y and Z normal, with standard deviations 0.1 and 0.001. True label 1 if X > 1/2.

    The paper draws 50 rows and flips a tenth of the labels. It writes N(0, 0.1), which may mean a variance.

    Examples
    --------
    >>> import certify
    >>> slab = certify.datasets.ThinSlab()
    >>> slab.sample(50, noise_rate=0.1).X.shape, slab.boundary_risk(0.04)
    ((50, 3), 0.08)
    """

    n_dimensions = 3

    def boundary_risk(self, radius: float) -> float:
        """The exact adversarial risk of the true classifier, in any norm."""
        return min(1.0, 2 * as_radius(radius))

    def _draw(self, n_rows: int, rng: np.random.Generator) -> Points:
        return np.column_stack([rng.random(n_rows), rng.normal(0, _SPREADS, (n_rows, 2))])

    def _is_class_one(self, points: Points) -> NDArray[np.bool_]:
        return points[:, 0] > 0.5
