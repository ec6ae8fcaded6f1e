PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all lint

demo: $(VENV)/.demo
	$(BIN)/python examples/export_model.py build/demo.pb
	$(BIN)/tensorspan compare build/demo.pb

test: $(VENV)/.test
	$(BIN)/pytest -n auto --dist worksteal -m "not slow"

test-all: $(VENV)/.test
	$(BIN)/pytest -n auto --dist worksteal

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each of these files marks that an extra is installed.
$(VENV)/.demo: EXTRA := pocl
$(VENV)/.test: EXTRA := test
$(VENV)/.lint: EXTRA := lint
$(VENV)/.demo $(VENV)/.test $(VENV)/.lint: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$(EXTRA)]'
	touch $@
