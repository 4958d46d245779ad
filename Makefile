PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
# For the tests, packages are compiled as they are first used, which takes a fraction of compiling them all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test thorough lint site gpu simulated-device

# make run ARGS="--algo ppo --num-workers 8"
run: .venv/core
	$(BIN)/axiomrl-run $(ARGS)

# Three at a time, since some tests spend most of theirs waiting.
# With no GPU, those marked gpu run on the simulated device, which is compiled on first use (docs/gpu.md).
test: .venv/dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

thorough: .venv/jax
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m thorough $(ARGS)

# Depends on no venv, since it must install nothing. To rehearse: make gpu ARGS="--device cpu --shrink 64"
gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests would compile the device themselves. As a target, it can be compiled while the extras install.
simulated-device: .venv/core
	$(BIN)/python -c 'from tests.simulated_cuda import build; build.why_unavailable() or build.built()'

site: .venv/dev
	$(BIN)/mkdocs build --strict

.venv/dev simulated-device: BYTECODE := --no-compile

.venv/core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) $(BYTECODE) --editable .
	$(BIN)/python -m compileall -q axiomrl axiomrl_ext
	touch $@

.venv/dev: .venv/core
	$(INSTALL) --no-compile --editable '.[all,dev]'
	touch $@

# JAX's families are large and slow to compile, so only the thorough tests have them.
.venv/jax: .venv/dev
	$(INSTALL) --no-compile --editable '.[pgx,playground]'
	touch $@
