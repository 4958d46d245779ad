PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: run test lint

# make run ARGS="--algo ppo --num-workers 8"
run: .venv/core
	$(BIN)/axiomrl-run $(ARGS)

test: .venv/dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q axiomrl axiomrl_ext
	touch $@

.venv/dev: .venv/core
	$(INSTALL) --editable '.[all,dev]'
	touch $@
