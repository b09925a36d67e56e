PYTHON ?= python3
VENV ?= .venv
CUDA ?= cuda
RUN ?= runs/quickstart
BIN := $(VENV)/bin
# Compiling every module of every dependency would double the time of an install.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
PYTEST := "pytest>=9,<10" "hypothesis>=6.120,<7"
# So modules are compiled on first use, and that must be kept: it saves each process five seconds.
unexport PYTHONDONTWRITEBYTECODE

# The libtpu that the installed JAX asks for, where there is one.
LIBTPU := from importlib.metadata import requires; \
	print(next(r for r in requires("jax") if r.startswith("libtpu")).split(";")[0] \
	+ "; sys_platform == \"linux\" and platform_machine == \"x86_64\"")

.PHONY: quickstart test test-full test-gpu smoke lint

quickstart: $(VENV)/.base
	$(BIN)/msmrc train --config=quickstart --workdir="$(RUN)"
	$(BIN)/msmrc evaluate "$(RUN)" sample:test --show-answers 8

test: $(VENV)/.dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-full: $(VENV)/.dev $(VENV)/.libtpu
	MSMRC_TEST_LIBTPU="$(abspath $(VENV))/libtpu" $(BIN)/python -m pytest -m full -s

# CUDA=cuda12 suits a driver older than 580. The tests share the GPU with the commands they start.
test-gpu: $(VENV)/.$(CUDA)
	JAX_PLATFORMS= XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/python -m pytest -m gpu tests/gpu

# Needs no PyTorch, so it can run wherever the base install does.
smoke: $(VENV)/.base
	$(INSTALL) $(PYTEST)
	$(BIN)/python -m pytest -m "smoke and not full" $$(grep -rl mark.smoke tests --include='test_*.py')

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: setup.py | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.$(CUDA): setup.py | $(BIN)/python
	$(INSTALL) --editable ".[$(CUDA)]" $(PYTEST)
	touch $@ $(VENV)/.base

# Kept off the import path: once it can be imported, every JAX program looks for a TPU.
$(VENV)/.libtpu: $(VENV)/.dev
	$(INSTALL) --no-deps --upgrade --target $(VENV)/libtpu "$$($(BIN)/python -c '$(LIBTPU)')"
	touch $@

$(VENV)/.dev: setup.py | $(BIN)/python
	$(INSTALL) torch==2.13.0 --editable ".[dev]"
	touch $@ $(VENV)/.base
