PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint generated chaos bench

demo: .venv/installed
	$(BIN)/feedline demo

test: lint
	$(BIN)/pytest -n 3 --dist worksteal

# Needs no Java.
quick: .venv/installed-test
	$(BIN)/pytest -n 2 -m "not kafka"

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generated: .venv/installed-test
	$(BIN)/python -m tools.generate

chaos: .venv/installed-test
	$(BIN)/python -m tests.chaos $(ARGS)
	FEEDLINE_TEST_CHAOS=1 $(BIN)/pytest tests/chaos/test_stale_coordinator.py
	FEEDLINE_TEST_RECORDS=1000000 $(BIN)/pytest --timeout 1800 tests/processors/test_faults.py

bench: .venv/installed-test
	$(BIN)/python -m benchmarks $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-test: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[test]"
	touch $@
