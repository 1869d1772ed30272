PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: run test test-slow ui lint benchmark pins

# Dagster's notices that its own command is superseded, and that its own parser is in beta.
run: export PYTHONWARNINGS ?= ignore:Function `asset_materialize,ignore:Parameter `include_sources
run: .venv/installed
	$(BIN)/dagster asset materialize --select '*' -m mos_pipeline.definitions

test: .venv/installed
	$(BIN)/pytest -n auto -m 'not slow'

test-slow: .venv/installed
	$(BIN)/pytest -n 2 -m slow

ui: export DAGSTER_HOME ?= $(CURDIR)/.dagster
ui: .venv/installed
	mkdir -p "$(DAGSTER_HOME)"
	test -f "$(DAGSTER_HOME)/dagster.yaml" || cp dagster.yaml "$(DAGSTER_HOME)"
	$(BIN)/dagster dev --workspace workspace.yaml $(if $(PORT),--port $(PORT))

lint: .venv/installed-ci,s3,celery,postgres,dg
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-bench
	$(BIN)/python -m benchmarks.targets

pins:
	uv pip compile pyproject.toml --all-extras --python-version 3.11 --no-header --no-annotate -o constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test]'
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
