"""Constructions whose risk is known, beside the bounds that a sample of them gives."""

import math

import numpy as np

import certify
from bench.measuring import figure, print_table
from certify.datasets import GappedSegment, LongTail, Sphere, ThinSlab, TwoCubes

NOISE_RATE = 0.1
LABEL_COLORS = {"cmap": "coolwarm", "vmin": 0, "vmax": 1}


def sphere() -> None:
    """Proposition 4: the sphere at l2 radius 0.2, with 1.01^d training rows"""

    def row(n_dimensions: int) -> list[object]:
        data, n_train = Sphere(n_dimensions), math.ceil(1.01**n_dimensions)
        most = data.memorizer_risk_range(data.sample(n_train, noise_rate=NOISE_RATE), 0.2)[1]
        X = data.sample(2000, rng=1).X
        bounds = [
            certify.noise_bound(
                X, 0.2, noise_rate=NOISE_RATE, n_train=n_train, n_classes=2, method=name, norm=2
            )
            for name in ("theorem2", "sharp")
        ]
        return [n_dimensions, f"{n_train:,}", f"{most:.1e}", *(bound.lower_bound for bound in bounds)]

    print_table(
        ["d", "Rows", "Memorizer's risk, at most", "Theorem 2", "Sharp"], map(row, (100, 300, 600, 900))
    )


def cubes() -> None:
    """Section 3: two cubes at l-infinity radius 0.2, the small one with 30% of the mass; target risk 5%"""

    def region_in(data: TwoCubes) -> certify.Region:
        X = data.sample(10_000).X
        return certify.choose_region(X, 0.2, target_risk=0.05, noise_rate=NOISE_RATE, n_classes=2)

    def row(n_dimensions: int) -> list[object]:
        region = region_in(data := TwoCubes(n_dimensions, side=0.2, share=0.3))
        whole = certify.required_samples(5**n_dimensions, 1, NOISE_RATE, n_classes=2)
        masses = (f"{mass:.3f}" for mass in (region.mass, data.ball_masses(region.centers, 0.1).sum()))
        rows_needed = f"{region.required_samples:,}", f"10^{math.log10(whole):.1f}"
        return [n_dimensions, len(region.centers), *masses, *rows_needed]

    header = ["d", "Balls", "Certified mass", "True mass", "Rows by Eq. 8", "Rows by Corollary 3"]
    print_table(header, map(row, (3, 10, 100)))
    with figure("cubes") as ax:
        region_in(TwoCubes(3, side=0.2, share=0.3)).plot(ax).set_title("Two cubes in three dimensions")


def long_tail() -> None:
    """Proposition 6: 20 heavy intervals and 20,000 light ones, at radius 0.1"""
    sizes, uniform = np.geomspace(100, 10**6, 13).astype(int).tolist(), LongTail(20, 20_000)
    bound = certify.noise_bound(uniform.sample(30_000, rng=1).X, 0.1, noise_rate=NOISE_RATE, n_train=1)
    curves = {
        name: [data.memorizer_risk(data.sample(size, noise_rate=NOISE_RATE), 0.1) for size in sizes]
        for name, data in (
            ("Uniform noise", uniform),
            ("Noise in the tail", LongTail(20, 20_000, noise_in_tail=True)),
        )
    }
    curves["Sharp bound, uniform noise"] = [bound.at(size) for size in sizes]
    rows = ([f"{size:,}", *(f"{curve[i]:.3f}" for curve in curves.values())] for i, size in enumerate(sizes))
    print_table(["Rows", *curves], list(rows)[::3])
    with figure("long_tail") as ax:
        for name, curve in curves.items():
            ax.semilogx(sizes, curve, "o-", label=name)
        ax.set(xlabel="Training rows", ylabel="Least risk of a classifier that fits them")
        ax.legend(frameon=False)


def t_shapes() -> None:
    """Theorem 7: width 100, radius 0.1, 40 rows with 10% noise; exact risks, averaged over 500 samples"""
    segment = GappedSegment(100, 0.1)
    samples = [segment.sample(40, noise_rate=0.1, rng=seed) for seed in range(500)]
    risks = {"Memorizer": np.mean([segment.memorizer_risk(sample) for sample in samples])}
    for half_width in (1, 5, 25):
        each = [segment.t_shapes(sample, half_width).risk() for sample in samples]
        risks[f"Ts of half-width {half_width}"] = np.mean(each)
    print_table(["Classifier", "Risk"], ([name, f"{risk:.3f}"] for name, risk in risks.items()))
    with figure("t_shapes") as ax:
        sample, wrong = samples[4], samples[4].mislabelled
        across, up = np.meshgrid(np.linspace(0, 100, 600), np.linspace(-0.15, 0.15, 121))
        labels = segment.t_shapes(sample, 5).predict(np.column_stack([across.ravel(), up.ravel()]))
        ax.pcolormesh(across, up, labels.reshape(up.shape), alpha=0.3, **LABEL_COLORS)
        ax.scatter(*sample.X.T, c=sample.y, s=np.where(wrong, 60, 15), **LABEL_COLORS)
        ax.vlines(sample.X[wrong, 0], 0, np.where(sample.y[wrong], 0.05, -0.05), "black", lw=0.5)
        ax.set(title="A T on each mislabelled row", xlabel="Along the data", ylabel="Off the data")


def slab() -> None:
    """Appendix G: the risk at l2 radius 0.04 that 10% noise forces on every classifier that fits it"""
    data = ThinSlab()
    test = data.sample(10_000, rng=1)

    def row(n_rows: int) -> list[object]:
        train = data.sample(n_rows, noise_rate=0.1)
        floor = certify.risk_floor(train.X, train.y, 0.04, X_test=test.X, y_test_clean=test.y, norm=2)
        return [n_rows, train.mislabelled.sum(), data.boundary_risk(0.04), f"{floor.lower_bound:.3f}"]

    print_table(["Rows", "Wrong labels", "True classifier's risk", "Risk floor"], map(row, (50, 500, 5000)))
