PYTHON ?= python3
BIN := .venv/bin
CLIENT := clients/typescript
# The number of test processes, up to 8; 0 runs the tests serially. Tests often wait for a server,
# so one process more than there are cores keeps them all busy.
WORKERS ?= $(shell expr $$(nproc) + 1)
# For test-python. This is the newest release for which every dependency has wheels.
PYTHON_VERSION := 3.14
TESTS := tests/unit 'tests/e2e/test_docs.py::test_readme_quickstart_returns_search_results[False]'
VERSION_VENV := .venv/python-$(PYTHON_VERSION)

.PHONY: install demo test test-unit test-python lint docs bench bench-recall bench-relevance bench-upkeep bench-vault

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(CLIENT)/node_modules: $(CLIENT)/package-lock.json
	npm --prefix $(CLIENT) ci --silent --no-audit --no-fund
	touch $@

demo: install
	$(BIN)/sightline demo $(ARGS)

# Under PYTHONDONTWRITEBYTECODE, each of the tests' subprocesses would compile the package again.
test: install $(CLIENT)/node_modules
	npm --prefix $(CLIENT) test --silent
	$(BIN)/python -m compileall -q src bench tests/support
	$(BIN)/pytest --numprocesses=$(WORKERS) --maxprocesses=8 $(ARGS)

test-unit: install
	$(BIN)/pytest tests/unit $(ARGS)

# Runs TESTS on the built package, under conda-forge's Python PYTHON_VERSION.
test-python: install $(CLIENT)/node_modules
	interpreter=$$($(BIN)/python -m tests.support.interpreters $(PYTHON_VERSION)) && \
	  $(BIN)/uv venv --quiet --allow-existing --python "$$interpreter" $(VERSION_VENV)
	$(BIN)/uv pip install --quiet --python $(VERSION_VENV) --reinstall-package sightline-search ".[dev]"
	env -u PYTHONDONTWRITEBYTECODE \
	  $(VERSION_VENV)/bin/pytest --numprocesses=$(WORKERS) --maxprocesses=8 $(TESTS) $(ARGS)

lint: install $(CLIENT)/node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm --prefix $(CLIENT) run --silent lint

docs: install
	$(BIN)/python docs/generate.py

bench: install
	$(BIN)/python -m bench $(ARGS)

bench-recall: install
	$(BIN)/python -m bench.recall $(ARGS)

bench-relevance: install
	$(BIN)/python -m bench.relevance $(ARGS)

bench-upkeep: install
	$(BIN)/python -m bench.upkeep $(ARGS)

bench-vault: install
	$(BIN)/python -m bench.vault $(ARGS)
