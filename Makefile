PYTHON ?= python3
# cuda, tpu or tensorflow. The other extras come with dev.
EXTRA ?=
BIN := .venv/bin
INSTALLED := .venv/installed-dev$(if $(EXTRA),-$(EXTRA))

.PHONY: install run test test-slow lint bench

install: $(INSTALLED)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]' $(if $(EXTRA),--editable '.[$(EXTRA)]')
	touch $@

.venv/installed-bench: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@

run: install
	$(BIN)/multiverse-jax train --config=digits

test: install
	$(BIN)/python -m pytest -q --numprocesses=2 --dist=worksteal -m "not slow"

test-slow: install
	$(BIN)/python -m pytest -q --numprocesses=2 --dist=worksteal -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.speed $(ARGS)
