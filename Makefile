PYTHON ?= python3
BIN := .venv/bin
# The release of PyTorch that the tests and the figures in the docs use. The library accepts a range.
TORCH := torch==2.13.0

.PHONY: demo test test-oldest lint docs bench

demo: .venv/base
	$(BIN)/certify demo

test: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist loadfile

# KEEP names packages to leave at any allowed release, as in `make test-oldest KEEP=torch`.
# Old libraries call deprecated parts of the newer ones that they need, so those warnings pass.
test-oldest:
	$(PYTHON) -m venv --clear .venv/oldest
	$(PYTHON) .ci/oldest.py $(KEEP) > .venv/oldest/pins.txt
	.venv/oldest/bin/pip install --quiet --requirement .venv/oldest/pins.txt $(if $(filter torch,$(KEEP)),$(TORCH)) --editable .
	OMP_NUM_THREADS=1 .venv/oldest/bin/pytest --numprocesses auto --dist loadfile -W ignore::DeprecationWarning

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

docs: .venv/dev
	$(BIN)/mkdocs build

bench: .venv/bench
	$(BIN)/python -m bench.speed

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev .venv/bench: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet $(TORCH) --editable ".[$(@F)]"
	touch $@
