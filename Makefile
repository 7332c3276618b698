PYTHON ?= python3
BIN := .venv/bin
# The release of PyTorch that the tests and the figures in the docs use. The library accepts a range.
TORCH := torch==2.13.0

.PHONY: demo test lint bench

demo: .venv/base
	$(BIN)/certify demo

test: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: .venv/bench
	$(BIN)/python -m bench.kernels

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev .venv/bench: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet $(TORCH) --editable ".[$(@F)]"
	touch $@
