PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/python train.py

test: .venv/installed
	$(BIN)/pytest

bench: .venv/installed
	$(BIN)/python -m benchmarks $(CASES)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
