PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FORMATS := core/tensorspan/_engine/formats
PROTOC := $(BIN)/python -m grpc_tools.protoc --proto_path=$(FORMATS) schema.proto

.PHONY: demo test test-all lint docs schema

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
	$(PROTOC) --descriptor_set_out=$(VENV)/schema.binpb
	cmp $(VENV)/schema.binpb $(FORMATS)/schema.binpb  # If these differ, run `make schema`.

docs: $(VENV)/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build --strict

schema: $(VENV)/.lint
	$(PROTOC) --descriptor_set_out=$(FORMATS)/schema.binpb

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each of these files marks that an extra is installed.
$(VENV)/.demo: EXTRA := pocl
$(VENV)/.test: EXTRA := test
$(VENV)/.lint: EXTRA := lint
$(VENV)/.docs: EXTRA := docs
$(VENV)/.demo $(VENV)/.test $(VENV)/.lint $(VENV)/.docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$(EXTRA)]'
	touch $@
