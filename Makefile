PYTHON ?= python3
# cuda, tpu or tensorflow. The other extras come with dev.
EXTRA ?=
# lowest or newest, to run the tests on those versions of Python and the libraries.
VERSIONS ?=
LOWEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.14
COLAB_PYTHON ?= 3.13

BIN := .venv/bin
INSTALLED := .venv/installed-dev$(if $(EXTRA),-$(EXTRA))
TESTED := $(if $(VERSIONS),.venv/$(VERSIONS)/installed,$(INSTALLED))
# The tests are for the CPU, whatever else the machine has.
PYTEST := JAX_PLATFORMS=cpu $(dir $(TESTED))bin/python -m pytest -q --numprocesses=2 --dist=worksteal
# Without bytecode, every process that a test starts would spend its first seconds on making it.
UV_INSTALL = $(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)

.PHONY: install run test test-slow test-colab lint docs bench check-accelerator

install: $(INSTALLED)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]' $(if $(EXTRA),--editable '.[$(EXTRA)]')
	touch $@

.venv/installed-bench: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@

# Each "name>=version" is held to that very version, so a bound that cannot be met fails here.
.venv/lowest/installed: $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --python $(LOWEST_PYTHON) $(@D)
	grep -oE '"[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' > $(@D)/bounds.txt
	$(UV_INSTALL) --constraints $(@D)/bounds.txt --editable '.[dev]'
	touch $@

.venv/newest/installed: $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) $(@D)
	$(UV_INSTALL) --editable '.[dev]'
	touch $@

run: install
	$(BIN)/multiverse-jax train --config=digits

test: $(TESTED)
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(TESTED)
	$(PYTEST) -m slow $(ARGS)

# The notebook installs the package by itself, so its environment is made anew each time.
test-colab: install
	$(BIN)/uv venv --quiet --clear --seed --python $(COLAB_PYTHON) .venv/colab
	$(BIN)/uv pip install --quiet --python .venv/colab --requirements notebooks/colab-versions.txt
	NOTEBOOK_PYTHON=$(CURDIR)/.venv/colab/bin/python $(BIN)/python -m pytest -q tests/test_notebook.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: install
	$(BIN)/python docs/generate.py

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

check-accelerator: install
	$(BIN)/python -m benchmarks.accelerator $(ARGS)
