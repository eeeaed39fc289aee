PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
MLFLOW ?= $(VENV)/mlflow/bin/mlflow
# Options of test-producers. They are assigned here so that the environment cannot set them.
VERSION =
SEED =
ONLY =

.PHONY: demo test test-soak test-adapters test-mlflow test-producers lint bench fuzz

demo: $(VENV)/.base
	@$(BIN)/python -m examples.demo

test: $(VENV)/.test
	$(BIN)/python -m pytest -n 3

test-soak: $(VENV)/.test
	$(BIN)/python -m pytest -m soak -n 2

test-adapters: $(VENV)/.test $(VENV)/.adapters
	$(BIN)/python -m pytest -m adapters tests/client/adapters

# VERSION is latest or [NAME@]VERSION, SEED an integer, and ONLY a glob of scenario names.
test-producers: $(VENV)/.test
	PRODUCER_VERSION="$(VERSION)" PRODUCER_SEED="$(SEED)" PRODUCER_SCENARIOS="$(ONLY)" \
	    $(BIN)/python -m pytest -m producers -s --tb=short tests/producers

# MLflow has an environment of its own, as it pins much.
test-mlflow: $(VENV)/.test $(MLFLOW)
	PATH="$(abspath $(dir $(MLFLOW))):$$PATH" $(BIN)/python -m pytest -m mlflow tests/export

$(VENV)/mlflow/bin/mlflow:
	$(PYTHON) -m venv $(VENV)/mlflow
	$(VENV)/mlflow/bin/python -m pip install --quiet 'mlflow>=3.19'

lint: $(VENV)/.test $(VENV)/.adapters $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.run $(ARGS)

fuzz: $(VENV)/.test $(VENV)/.fuzz
	for reader in log transcript codex opencode recorder run export config hooks request; do \
	    $(BIN)/python -m tests.fuzz $$reader -max_total_time=600 || exit; done

# The launchers that older pips write import `re`, which adds half to the client's time.
$(VENV)/.base: pyproject.toml $(wildcard systemd/*)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
