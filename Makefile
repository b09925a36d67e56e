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

# The parts of test-full, and the tests of each. test-rest has all other slow tests.
PARTS := quickstart weights training compilers launchers install benchmarks
quickstart_TESTS := tests/test_quickstart.py
weights_TESTS := tests/models/test_real_weights.py tests/inference/test_public_readers.py
compilers_TESTS := tests/training/test_plan.py
training_TESTS := $(filter-out $(compilers_TESTS),$(wildcard tests/training/test_*.py)) tests/artifacts
launchers_TESTS := tests/launch
install_TESTS := tests/test_installed.py
benchmarks_TESTS := tests/test_benchmarks.py
SLOW_TESTS := $(BIN)/python -m pytest -m full -s

.PHONY: quickstart test test-full $(PARTS:%=test-%) test-rest compilers test-gpu smoke lint

quickstart: $(VENV)/.base
	$(BIN)/msmrc train --config=quickstart --workdir="$(RUN)"
	$(BIN)/msmrc evaluate "$(RUN)" sample:test --show-answers 8

test: $(VENV)/.dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-full: $(PARTS:%=test-%) test-rest

$(PARTS:%=test-%): test-%: $(VENV)/.dev
	$(SLOW_TESTS) $($*_TESTS)

test-rest: $(VENV)/.dev
	$(SLOW_TESTS) $(foreach part,$(PARTS),$($(part)_TESTS:%=--ignore=%))

test-compilers: export MSMRC_TEST_COMPILERS = $(abspath $(VENV))/compilers
test-compilers: compilers

# Each gets an environment of its own, since every JAX program that can import one looks for its
# devices. Where one can't be installed, its tests skip.
compilers:
	-$(MAKE) VENV=$(VENV)/compilers/cuda $(VENV)/compilers/cuda/.cuda
	-$(MAKE) VENV=$(VENV)/compilers/tpu $(VENV)/compilers/tpu/.tpu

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

$(VENV)/.cuda $(VENV)/.cuda12 $(VENV)/.tpu: $(VENV)/.%: setup.py | $(BIN)/python
	$(INSTALL) --editable ".[$*]" $(PYTEST)
	touch $@ $(VENV)/.base

$(VENV)/.dev: setup.py | $(BIN)/python
	$(INSTALL) torch==2.13.0 --editable ".[dev]"
	touch $@ $(VENV)/.base
