PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint test-oldest benchmark

demo: $(VENV)/.core
	$(BIN)/python zoo/train.py --algo qep --env CartPole-v1 --seed 0 -f logs/demo
	$(BIN)/python zoo/train.py --algo ppo --env CartPole-v1 --seed 0 -f logs/demo
	$(BIN)/python zoo/leaderboard.py logs/demo

test: $(VENV)/.test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The quick tests on the oldest SB3 and Gymnasium that the project supports.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt \
		--editable ".[test]" stable-baselines3==2.2.1 sb3-contrib==2.2.1 gymnasium==0.29.1
	.venv-oldest/bin/python -m pytest --numprocesses auto --maxprocesses 4 -m "not slow"

benchmark: $(VENV)/.benchmark
	$(BIN)/python benchmarks/es_step.py
	$(BIN)/python benchmarks/cartpole.py

$(BIN)/python:
	$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'Python 3.11 or later is needed: make PYTHON=...')"
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.benchmark: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	touch $@
