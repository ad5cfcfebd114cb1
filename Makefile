# Every target starts from `python3` alone: it makes .venv and installs what it lacks.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Tests mostly wait on servers and workers, yet each starts several processes: one more than there are cores, up to 8.
TEST_PROCESSES ?= $(shell $(PYTHON) -c 'import os; print(min((os.cpu_count() or 1) + 1, 8))')
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt

# Without cached bytecode every command and worker starts slowly.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-services test-live chaos lint bench constraints servers links

demo: $(VENV)/.base servers
	$(BIN)/rowcall demo

test: $(VENV)/.dev servers
	$(BIN)/pytest -n $(TEST_PROCESSES) --dist loadfile --no-loadscope-reorder -m "not services"

test-services: $(VENV)/.dev servers
	@scripts/install-missing.sh services
	$(BIN)/pytest -n 2 --dist loadfile -m services

LIVE := $(if $(LIVE_SNOWFLAKE_ACCOUNT),snowflake) $(if $(LIVE_BIGQUERY_PROJECT),bigquery)

test-live: $(VENV)/.dev servers
	$(if $(strip $(LIVE)),,$(error Set LIVE_SNOWFLAKE_ACCOUNT or LIVE_BIGQUERY_PROJECT, and the rest: see CONTRIBUTING.md))
	TEST_LIVE=yes $(BIN)/pytest --timeout 3600 -m services -k "$(firstword $(LIVE)) or $(lastword $(LIVE))"

SEEDS ?= 300
FIRST ?= 1
BROKER ?= redis
START_METHOD ?= fork
HISTORIES ?= 1-500

# Given SEEDS or FIRST, it runs those schedules alone. Given HISTORIES, it runs those histories alone.
CHAOS_TEST := $(if $(findstring command,$(origin SEEDS)$(origin FIRST)),::test_seeded_schedule)
CHAOS_TEST := $(if $(findstring command,$(origin HISTORIES)),::test_seeded_history,$(CHAOS_TEST))

chaos: $(VENV)/.dev servers
	@[ $(BROKER) = redis ] || scripts/install-missing.sh services
	CHAOS_SEEDS=$(SEEDS) CHAOS_FIRST=$(FIRST) CHAOS_BROKER=$(BROKER) CHAOS_START_METHOD=$(START_METHOD) \
		CHAOS_HISTORIES=$(HISTORIES) $(BIN)/pytest -n $(TEST_PROCESSES) --maxschedchunk 1 \
		tests/system/chaos/campaign.py$(CHAOS_TEST)

lint: $(VENV)/.dev links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	cd build/links && ../../$(BIN)/lint-imports --no-logo ../../pyproject.toml

bench: $(VENV)/.dev servers
	$(BIN)/python benchmarks/run.py $(ARGS)

constraints: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --quiet --upgrade --extra dev --extra local --universal \
		--python-version 3.11 --no-annotate --custom-compile-command "make constraints" --output-file constraints.txt

servers:
	@scripts/install-missing.sh servers

links: $(BIN)/uv
	@$(BIN)/python scripts/link_packages.py

$(BIN)/uv:
	@PYTHON=$(PYTHON) scripts/install-missing.sh venv
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable ".[dev,local]"
	@touch $@ $(VENV)/.base

.PHONY: fuzz soak

fuzz: $(VENV)/.dev
	PYTHONPATH=tests $(BIN)/python -m system.fuzz.run $(ARGS)

soak: $(VENV)/.dev servers
	MINUTES=$(or $(MINUTES),30) $(BIN)/pytest -q -s tests/system/load/soak.py
