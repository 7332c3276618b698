"""Theorem 7's T shapes, and the data of Appendix G. bench.experiments.decision_regions trains its network."""

import numpy as np

import certify
from bench.measuring import print_table
from certify.datasets import GappedSegment, ThinSlab

from .figures import figure

LABEL_COLORS = {"cmap": "coolwarm", "vmin": 0, "vmax": 1}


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
