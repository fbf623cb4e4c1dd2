# `make run` and `make test` install what they need into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run quick test slow lint

run: $(VENV)/.run
	$(BIN)/pytest --runcard basic.yml $(ARGS)

quick: $(VENV)/.test
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m "not keras and not waits and not slow" $(ARGS)

test: $(VENV)/.test
	@$(BIN)/python -m compileall -q n3check  # hundreds of workers import it
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m "not slow" $(ARGS)

slow: $(VENV)/.test
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m slow $(ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "n3check needs Python 3.11 or later; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[jax,cluster,dev]'
	@touch $@ $(VENV)/.run
