"""Two tests of the null that some rows are drawn as the rows of a sample are. Each returns a p-value."""

from typing import Any

import numpy as np
from scipy import spatial, special

from certify._core.arrays import Indices, Reals

from .content import dense, rows_by_label

_N_PAIRED = 150


def same_mean(own: Any, usual: Any, negligible: float) -> float:
    """Compare the means of many sparse features, whose squared distance may be up to `negligible`.

    The statistic is that of Chen and Qin (2010). Its law is taken as a scaled chi-squared one.
    """
    centre, apart = usual.mean(axis=0), -negligible
    for part in own, usual:
        mean, n_rows = part.mean(axis=0), part.shape[0]
        spread = ((part * part).sum() / n_rows - mean @ mean) * n_rows / (n_rows - 1)
        apart += np.square(mean - centre).sum() - spread / n_rows
    some = usual[:_N_PAIRED]
    along = some @ centre
    products = dense(some @ some.T) - along - along[:, None] + centre @ centre
    np.fill_diagonal(products, 0)
    scale = np.square(products).mean() / (spread + 1e-12) + 1e-12
    statistic = spread + apart / (1 / own.shape[0] + 1 / usual.shape[0])
    return float(special.chdtrc(spread / scale, max(statistic, 0) / scale))


def same_neighbours(own: Reals, usual: Reals, labels: Indices, most: int) -> float:
    """Test whether points keep to themselves or lack some `labels`, with the power of at most `most`."""
    own, usual = own[:_N_PAIRED] - usual.mean(axis=0), usual - usual.mean(axis=0)
    squared = spatial.distance.cdist(own, np.vstack([own, usual]), "sqeuclidean")
    np.fill_diagonal(squared, np.inf)
    # Under the null, a point's nearest fellow has a known rank among the sample, whose mid-p-value is near
    # uniform. Neighbours are often mutual, which at most doubles the variance of a mean.
    ranks = np.sum(squared[:, len(own) :] < squared[:, : len(own)].min(axis=1, keepdims=True), axis=1)
    left = np.arange(len(usual), -1, -1)
    tails = np.cumprod(np.append(1, left / (left + len(own) - 1)))
    # Poison may be copies of the sample's rows, so one nearer row is no sign that the points lie far apart.
    close, far = (np.mean(tails[at] + tails[at + 1]) - 1 for at in (ranks, np.maximum(ranks - 1, 0)))
    clumping = max(close, -far) / tails[1] * np.sqrt(6) / 2
    # Where noise makes most of each distance, only the axes between labels show that some are lacking.
    axes = np.array([usual[rows].mean(axis=0) for rows in rows_by_label(labels) if len(rows)]).T
    reach, usual_reach = (np.linalg.norm(part @ axes, axis=1) for part in (own, usual))
    narrowness = (usual_reach.mean() - reach.mean()) / (usual_reach.std() + 1e-6 * usual.var() + 1e-20)
    return float(3 * special.ndtr(-max(clumping, narrowness) * np.sqrt(min(len(own), most))))
