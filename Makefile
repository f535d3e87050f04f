# Each target sets up what it needs. PYTEST_ARGS goes to pytest, and BENCHMARKS to the benchmarks.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test unit lint bench install
demo: .venv/.run
	$(BIN)/kfp-load run smoke

# Most tests wait on other processes, so more workers than cores pay off. tests/conftest.py orders and groups them.
test: .venv/.dev
	$(BIN)/pytest -n 6 --dist loadgroup $(PYTEST_ARGS)

# The tests that start no process, don't sleep and compute little. Property tests try fewer examples.
unit: .venv/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow" --hypothesis-profile brief $(PYTEST_ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(BENCHMARKS)

install: .venv/.run

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@ .venv/.run
