PYTHON ?= python3
BIN := .venv/bin
# The release of PyTorch that the tests and the figures in the docs use. The library accepts a range.
TORCH := torch==2.13.0

.PHONY: demo test test-oldest test-oldest-models test-installs lint docs bench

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

# The oldest model libraries go in front of the usual environment, whose compiled kernels then serve.
# LightGBM 4.6 makes up names for an array's columns, and scikit-learn warns of that.
OLDEST_MODELS := .venv/oldest-models
test-oldest-models: $(OLDEST_MODELS)/pins.txt
	PYTHONPATH=$(OLDEST_MODELS) OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist loadfile \
		-W ignore::DeprecationWarning -W "ignore:X does not have valid feature names" \
		$(addprefix tests/models/test_,$(addsuffix .py,crosscheck false_proofs linear pipelines random_models trees)) \
		tests/cli/test_model_files.py

$(OLDEST_MODELS)/pins.txt: .venv/dev
	rm -rf $(@D)
	$(BIN)/python .ci/oldest.py --models | $(BIN)/pip install --quiet --no-deps --no-compile --target $(@D) --requirement /dev/stdin
	$(BIN)/python .ci/oldest.py --models > $@

test-installs: .venv/dev
	bash .ci/installs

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
