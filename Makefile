PYTHON ?= python$(file < .python-version)
# BIN= runs the targets in an environment of your own, which must be on PATH, and installs nothing.
BIN ?= .venv/bin/
INSTALLED = $(if $(BIN),.venv/.installed)
CHOICE = $(if $(EXPERIMENT),experiment=$(EXPERIMENT)) $(ARGS)
# Bytecode is kept, since the tests start a hundred processes that would each compile the package.
PYTEST = PYTHONDONTWRITEBYTECODE= CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive \
	$(BIN)python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: install reproduce table test test-quick lint bench bench-public bench-data bench-runs bench-verbs chaos gpu-check slurm-check

install: $(INSTALLED)

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --editable ".[dev]"
	@touch $@

reproduce: $(INSTALLED)
	@$(BIN)cfg reproduce $(CHOICE)

table: $(INSTALLED)
	@$(BIN)cfg table $(CHOICE)

test: $(INSTALLED)
	$(PYTEST)

test-quick: $(INSTALLED)
	$(PYTEST) -m "quick and not gpu and not slurm"

lint: $(INSTALLED)
	$(BIN)ruff check .
	$(BIN)ruff format --check .
	$(BIN)mypy
	$(BIN)lint-imports --no-logo --no-cache

bench: $(INSTALLED)
	@PYTHONPATH=tests $(BIN)python tests/benchmarks/against_diffusers.py $(CHOICE)

bench-public: $(INSTALLED)
	@PYTHONPATH=tests $(BIN)python tests/benchmarks/against_originals.py $(ARGS)

bench-data: $(INSTALLED)
	@PYTHONPATH=tests $(BIN)python tests/benchmarks/data_speed.py $(ARGS)

bench-runs: $(INSTALLED)
	@$(BIN)python tests/benchmarks/many_runs.py $(ARGS)

bench-verbs: $(INSTALLED)
	@$(BIN)python tests/benchmarks/verbs.py $(CHOICE)

chaos: $(INSTALLED)
	@$(BIN)python tests/chaos.py $(ARGS)

slurm-check: $(INSTALLED)
	tests/slurm.sh $(BIN)python -m pytest -m slurm --durations=0

gpu-check: $(INSTALLED)
	$(BIN)python -m pytest -m gpu --durations=0
