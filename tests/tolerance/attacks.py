"""Every attack on a tiny training set, by brute force."""

from itertools import combinations, combinations_with_replacement

import numpy as np
from hypothesis import strategies as st

LABELS = ["b", "d"]
INVENTED = ["a", "c"]
"""One wins every tie, and one only some."""


def training_sets(values, most, labels=LABELS):
    """Few values, so that rows repeat and votes tie. Each set leans to one label, to give it a lead."""
    leaning = st.sampled_from(labels).map(lambda usual: st.sampled_from([usual] * 3 + labels))
    return leaning.flatmap(
        lambda label: st.lists(st.tuples(st.sampled_from(values), label), min_size=most // 2, max_size=most)
    )


def poisoned_sets(rows, pool, k):
    """Each different set that is at most k deletions, and insertions from the pool, away. Shuffled."""
    seen, rng = set(), np.random.default_rng(0)
    for size in range(k + 1):
        for n_deleted in range(min(size, len(rows) - 1) + 1):
            for kept in combinations(sorted(rows, key=repr), len(rows) - n_deleted):
                for inserted in combinations_with_replacement(pool, size - n_deleted):
                    if (key := tuple(sorted(map(repr, changed := [*kept, *inserted])))) not in seen:
                        seen.add(key)
                        yield size, [changed[at] for at in rng.permutation(len(changed))]


def fitted(model, rows):
    return model.fit([[value] for value, _ in rows], [label for _, label in rows])
