PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-fast lint chaos bench

demo: $(VENV)/.installed
	DATABASE_URL=sqlite:///database/database.sqlite $(BIN)/artisan-py --project sample_app demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 3 --dist worksteal $(ARGS)

# The tests that start no process: no Postgres, worker process, browser or type checker. Their files are in memory.
test-fast: $(VENV)/.installed-dev
	PYTEST_DEBUG_TEMPROOT=$(wildcard /dev/shm) $(BIN)/pytest -q -n 3 --dist worksteal -p no:anyio -p no:hypothesispytest -rfE --fast $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: $(VENV)/.installed-dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@
