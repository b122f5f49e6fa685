PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint completions

demo: .venv/installed
	$(BIN)/tipmi demo

test: .venv/installed
	$(BIN)/pytest -q -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

completions: .venv/installed
	_TIPMI_COMPLETE=source_bash $(BIN)/tipmi > completions/tipmi.bash
	_TIPMI_COMPLETE=source_zsh $(BIN)/tipmi > completions/_tipmi
	_TIPMI_COMPLETE=source_fish $(BIN)/tipmi > completions/tipmi.fish

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
