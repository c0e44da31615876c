PYTHON ?= python3
VENV ?= .venv
# Which tests `make test` runs. Empty, it runs all.
MARKS ?= not slow
BIN := $(VENV)/bin
MAVEN := $(BIN)/python -m rag_opensearch.local.maven --batch-mode --quiet --file plugin/pom.xml
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder
LOCK := requirements.lock
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --constraint $(LOCK)
RESOLVE := $(BIN)/uv pip compile --quiet pyproject.toml --extra dev --extra benchmarks \
	--universal --python-version 3.11 --no-annotate --custom-compile-command 'make lock'

.PHONY: demo test test-slow test-java lint lint-lock wheel lock

demo: $(VENV)/plain
	$(BIN)/rag-opensearch demo

test: test-java
	$(PYTEST) -m "$(MARKS)"

test-slow: $(VENV)/installed
	$(PYTEST) -m slow

test-java: $(VENV)/installed
	$(MAVEN) package
	$(MAVEN) package -Popensearch-2.19

lint: lint-lock $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-lock: $(BIN)/uv
	@$(RESOLVE) --constraint $(LOCK) | diff $(LOCK) - \
		|| { echo "$(LOCK) does not agree with pyproject.toml. Run: make lock" >&2; exit 1; }

wheel: $(VENV)/installed
	$(BIN)/python -m build --wheel

# Keeps each pin that still fits. To move one: make lock UPGRADE="torch ruff"
lock: $(BIN)/uv
	$(RESOLVE) $(UPGRADE:%=--upgrade-package %) --output-file $(LOCK)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint $(LOCK) uv

$(VENV)/plain: pyproject.toml $(LOCK) | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed: pyproject.toml $(LOCK) | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	touch $@
