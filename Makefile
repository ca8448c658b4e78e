PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test test-slow lint

demo: .venv/.installed
	rm -rf build/demo
	$(BIN)/cpmlc demo build/demo

test: .venv/.installed-dev
	$(BIN)/pytest -q -n auto -m "not slow"

test-slow: .venv/.installed-dev
	$(BIN)/pytest -q -n auto -m slow

docs: .venv/.installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/.installed
