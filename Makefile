PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
SUITES := test-library test-pipeline test-faults test-deployment test-other-slow
BUFFERED := $(addprefix buffered-,$(SUITES))
QUICK := not (slow or pages or cluster)
# About half of the quick tests' time.
LIBRARY := tests/hiddenprobe tests/test_benchmarks.py tests/test_clusters.py
# Each about a third of the slow tests' time.
FAULTS := tests/pipeline/test_cluster_faults.py tests/pipeline/test_killed_runs.py
DEPLOYMENT := tests/test_install.py tests/pipeline/test_ray_jobs.py tests/test_manual.py
CLUSTER_TESTS ?= tests/cluster

.PHONY: install quickstart test test-slow test-pages test-cluster bench reference lint format $(SUITES) $(BUFFERED)

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,huggingface,onnx,xgboost]'
	$(BIN)/python -m compileall -q hiddenprobe stages pipeline
	touch $@

quickstart: $(READY)
	$(BIN)/hiddenprobe run quickstart

# Side by side, since tests on Ray spend much of their time waiting for workers.
test: $(READY)
	$(MAKE) --jobs=2 --keep-going buffered-test-library buffered-test-pipeline

test-slow: $(READY)
	$(MAKE) --jobs=3 --keep-going buffered-test-faults buffered-test-deployment buffered-test-other-slow

# As root, or through sudo, it installs Debian's Chromium if there is none.
test-pages: $(READY)
	command -v chromium-headless-shell || command -v chromium || \
		 tests/support/apt-install chromium-headless-shell
	$(BIN)/pytest -m pages tests/test_pages.py

# Real Slurm, and a real S3 server, on hosts in a sealed network. It needs root.
test-cluster: $(READY)
	tests/cluster/sealed true
	tests/support/apt-install iproute2 procps munge slurmctld slurmd slurm-client
	test -x .venv/seaweedfs/bin/weed || tests/support/conda-install .venv/seaweedfs seaweedfs
	tests/cluster/sealed $(BIN)/pytest --confcutdir=tests/cluster -m cluster $(CLUSTER_TESTS)

# A suite's output is shown in one piece when it ends. The make that macOS has, 3.81, cannot do that itself.
$(BUFFERED): buffered-%:
	@log=$$(mktemp) && trap 'cat "$$log"; rm -f "$$log"' EXIT && trap 'exit 130' INT TERM \
		&& $(MAKE) $* >"$$log" 2>&1

test-library: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m '$(QUICK)' $(LIBRARY)

test-pipeline: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m '$(QUICK)' $(addprefix --ignore=,$(LIBRARY))

test-faults: $(READY)
	$(BIN)/pytest -m slow $(FAULTS)

test-deployment: $(READY)
	$(BIN)/pytest -m slow $(DEPLOYMENT)

test-other-slow: $(READY)
	$(BIN)/pytest -m slow $(addprefix --ignore=,$(FAULTS) $(DEPLOYMENT))

bench: $(READY)
	$(BIN)/python -m benchmarks

reference: $(READY)
	$(BIN)/python -m pipeline.config.reference >docs/reference/settings.md

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .
