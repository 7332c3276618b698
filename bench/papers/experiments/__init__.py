"""The experiments of Paleka and Sanyal. docs/experiments.md describes them."""
