PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install quickstart test test-library test-pipeline test-slow bench lint format

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,xgboost]'
	touch $@

quickstart: $(READY)
	$(BIN)/hiddenprobe run quickstart

# Side by side, since tests on Ray spend much of their time waiting for workers.
test: $(READY)
	$(MAKE) --jobs=2 --keep-going --output-sync test-library test-pipeline

test-library: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m 'not slow' tests/hiddenprobe

test-pipeline: $(READY)
	$(BIN)/pytest -m 'not slow' --ignore=tests/hiddenprobe

test-slow: $(READY)
	$(BIN)/pytest -m slow

bench: $(READY)
	$(BIN)/python -m benchmarks

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .
