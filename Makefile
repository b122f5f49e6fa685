VERSION := $(shell cat .python-version)
# The first that runs. They are tried outside this folder, where pyenv would insist on .python-version.
PYTHON ?= $(shell cd / && for name in python$(VERSION) python3.15 python3; do \
	$$name -c 'import sys; print(sys.executable)' 2>/dev/null && break; done)
# The dicom and onnx extras have no build for a later Python.
EXTRAS = dev$(if $(filter $(VERSION).%,$(shell $(BIN)/python --version)),$(COMMA)dicom$(COMMA)onnx)
COMMA := ,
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

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@
