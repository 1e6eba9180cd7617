PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup test lint test-quick test-slow docs stubs demo gpu

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# The checks of `lint` use one core, so they run beside the tests.
test: setup
	$(MAKE) --jobs 2 lint test-quick

lint: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-quick: setup
	$(BIN)/pytest --numprocesses 2 -m "not slow"

test-slow: setup
	$(BIN)/pytest --numprocesses 2 -m slow

docs: setup
	$(BIN)/mkdocs build --strict

stubs: setup
	$(BIN)/python tools/stubs.py
	$(BIN)/python tools/abilities.py

demo: setup
	$(BIN)/undiffuse train digits -o demo/model --minutes 1 --force
	$(BIN)/undiffuse sample demo/model -n 100 -o demo/digits.png --force

# Without `make setup`, this uses the PyTorch that the machine has, and so downloads nothing.
gpu:
	PYTHONPATH="src:$$PYTHONPATH" $(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu.py $(OPTIONS)
