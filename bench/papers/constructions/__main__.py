"""Reproduce the constructions of Paleka and Sanyal: `python -m bench.papers.constructions [NAME ...]`.

Tables go to standard output, and plots to bench/results.
"""

import sys

import matplotlib

from . import added, real, synthetic

PARTS = {
    part.__name__: part
    for part in (
        synthetic.sphere,
        synthetic.cubes,
        synthetic.long_tail,
        synthetic.t_shapes,
        synthetic.slab,
        real.distances,
        real.bounds,
        real.poisoner,
        added.added,
        added.added_overclaiming,
    )
}

if __name__ == "__main__":
    matplotlib.use("agg")
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"There is no part named {min(unknown)}. Choose from: {', '.join(PARTS)}")
    for name in sys.argv[1:] or PARTS:
        print(f"\n## {PARTS[name].__doc__}\n", flush=True)
        try:
            PARTS[name]()
        except FileNotFoundError as error:
            print(f"Skipped: {error.filename} is missing.")
