"""The experiments of Paleka and Sanyal. docs/measurements/experiments.md describes them."""
