# Needs Python 3.11 or later and make, and curl for the tests. Start with `make demo` or `make test`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PINS := requirements-dev.txt

.PHONY: demo test test-servers lint bench pins compiled

demo: $(VENV)/installed
	$(BIN)/fanfold run examples/shipping/quotes.yaml -i parcels=examples/shipping/parcels.csv --fresh

test: compiled
	$(BIN)/pytest -n auto -m "not servers" $(ARGS)

test-servers: compiled
	.ci/servers
	PYTHONPATH=.ci $(BIN)/pytest -p no_skips -n auto --maxprocesses 3 --dist loadfile -m servers $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src

bench: $(VENV)/installed-dev
	$(BIN)/python -m bench $(ARGS)

pins:
	PYTHON=$(PYTHON) .ci/pins $(PINS)

# Under PYTHONDONTWRITEBYTECODE, every command that a test starts would compile all that it imports.
compiled: $(VENV)/installed-dev
	$(BIN)/python -m compileall -q src

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Fanfold needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml $(PINS) | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint $(PINS) --editable .
	@touch $@

$(VENV)/installed-dev: pyproject.toml $(PINS) | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement $(PINS) --editable ".[all]"
	@touch $(VENV)/installed $@
