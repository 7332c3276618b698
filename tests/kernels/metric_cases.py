"""Tables with budgets and keys, and every scan on them against brute force, on any device."""

import numpy as np
from numpy.testing import assert_array_equal

from certify_kernels import Metric, count_within, nearest_other, nearest_two, paired_distances, pairs_within
from tests import oracle


def draw_tables(rng, norm, dtype, has_budgets, most_rows=700):
    n_queries, n_rows, width = (
        rng.choice([1, 70]),
        rng.choice([1, 33, most_rows // 2, most_rows]),
        rng.choice([1, 3, 20, 70]),
    )
    shape = (n_queries + n_rows, width)
    values = rng.integers(1, rng.choice([3, 256]), shape).astype(dtype)
    if dtype == np.float64 and rng.random() < 0.7:
        values = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, width)) + rng.choice([0, 1e3])
    budgets = rng.choice(
        [[0.1, 1, 3], [1e-7, 49, 1e9], [1e-160, 1e-307, 7]][rng.choice([0, 0, 0, 1, 2])], width
    )
    keyed = rng.random() < 0.6
    if keyed:
        keys = rng.geometric(rng.choice([0.01, 0.4, 0.9]), len(values)) % 256
        values = np.column_stack([values, keys.astype(dtype)])
    rows = values[n_queries:]
    metric = Metric(norm, tuple(budgets) if has_budgets else None, keyed)
    return rows if rng.random() < 0.3 else values[:n_queries], rows, metric


def check_scans(rng, queries, rows, metric, execution):
    query_labels, row_labels = (rng.integers(0, 3, len(table)) for table in (queries, rows))
    if metric.keyed:
        row_labels[rows[:, -1] == 1] = 0
    labels = {"query_labels": query_labels, "row_labels": row_labels}
    distances, differ = oracle.distance_matrix(queries, rows, metric), query_labels[:, None] != row_labels
    finite = np.append(distances[np.isfinite(distances)], 0)
    radius = np.quantile(finite, rng.choice([0, 0.02, 0.5, 1]), method="nearest")
    radius = float(rng.choice([radius, radius, np.nextafter(radius, 0), np.inf]))
    inside = (distances <= radius) & np.isfinite(distances)

    found = nearest_two(queries, rows, row_labels, metric, execution)
    assert_array_equal(found, oracle.nearest_two(distances, row_labels))
    near = nearest_two(queries, rows, row_labels, metric, execution, within=radius)
    assert_array_equal(near, oracle.nearest_two(np.where(inside, distances, np.inf), row_labels))
    reaches = rng.choice([0, radius, np.inf], len(queries))
    near = nearest_two(queries, rows, row_labels, metric, execution, within=reaches)
    assert_array_equal(
        near, oracle.nearest_two(np.where(distances <= reaches[:, None], distances, np.inf), row_labels)
    )
    other = nearest_other(queries, rows, metric, execution, **labels, within=radius)
    assert_array_equal(other, oracle.nearest_allowed(distances, differ & inside))
    partners = rng.integers(len(rows), size=len(queries))
    again = paired_distances(queries, rows[partners], metric)
    assert_array_equal(again, distances[np.arange(len(queries)), partners])

    scan = (queries, rows, radius, metric, execution)
    assert_array_equal(count_within(*scan), inside.sum(axis=1))
    by_label = count_within(*scan, **labels, n_labels=3)
    assert_array_equal(by_label, (inside & differ) @ np.eye(3, dtype=int)[row_labels])
    pairs = pairs_within(*scan, **labels)
    assert_array_equal((pairs.query_indices(), pairs.indices), (inside & differ).nonzero())
