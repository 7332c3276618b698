"""The width of the conflict bound's bracket with many classes, and its cost where all rows conflict."""

import numpy as np

import certify
from bench.data import load
from bench.measuring import hardware, print_table, timed

CASES = {
    ("letter", "linf"): (0.5, 1),
    ("letter", "l2"): (1.5, 2, 2.4),
    ("cifar10n_features", "l2"): (0.4, 0.45, 0.5),
}


def bracket(name: str, norm: str, radius: float) -> list[str]:
    data = load(name)
    certify.conflict_bound(data["X"][:2000], data["y"][:2000], 1.3 * radius, norm=norm)  # Loads the kernels.
    seconds, bound = timed(lambda: certify.conflict_bound(data["X"], data["y"], radius, norm=norm))
    ends = (len(bound.pairs) / bound.n_rows, bound.lower_bound, bound.upper_bound)
    row = [f"{name}, {norm} {radius}", f"{bound.n_conflicts:,}", *(f"{end:.1%}" for end in ends)]
    return [*row, f"{seconds:.1f}"]


def crowded(n_rows: int) -> list[str]:
    rng = np.random.default_rng(0)
    X, y = rng.random((n_rows, 2)), rng.integers(2, size=n_rows)
    seconds, bound = timed(lambda: certify.conflict_bound(X, y, 1))
    return [f"{n_rows:,}", f"{bound.n_conflicts:,}", f"{seconds:.1f}"]


def main() -> None:
    print(hardware())
    rows = (bracket(name, norm, radius) for (name, norm), radii in CASES.items() for radius in radii)
    print_table(["Data, radius", "Conflicts", "Matched pairs", "Lower", "Upper", "Seconds"], rows)
    crowded(5_000)
    print_table(["Rows that all meet", "Conflicts", "Seconds"], map(crowded, (20_000, 200_000)))


if __name__ == "__main__":
    main()
