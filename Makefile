PYTHON ?= python3
VENV ?= .venv
DEVICE ?= cpu
# The --index-url that PyTorch's install page gives for a build of torch, such as the small one for the CPU.
TORCH_INDEX ?=
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-wide test-page test-long test-oldest test-wheel test-installs lint docs benchmark studies imitation

demo: $(VENV)/.core
	$(BIN)/python zoo/train.py --algo qep --env CartPole-v1 --seed 0 -f logs/demo
	$(BIN)/python zoo/train.py --algo ppo --env CartPole-v1 --seed 0 -f logs/demo
	$(BIN)/python zoo/leaderboard.py logs/demo

test: $(VENV)/.test $(VENV)/.imitation $(VENV)/.peer
	$(BIN)/python $(PYTEST) -m "not (wide or long or browser)"

test-wide: $(VENV)/.test $(VENV)/.imitation $(VENV)/.peer
	$(BIN)/python $(PYTEST) -m "wide and not long"

test-page: $(VENV)/.test
	$(BIN)/python -m pytest tests/application/test_page.py

test-long: $(VENV)/.test $(VENV)/.imitation $(VENV)/.peer
	FUZZ_ROUNDS=2000 $(BIN)/python $(PYTEST) -m "long or fuzz"

test-wheel:
	PYTHON=$(PYTHON) .ci/installs wheel

test-installs:
	PYTHON=$(PYTHON) .ci/installs wheel git extras imitation

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs $(VENV)/.imitation
	$(BIN)/python -m sphinx --quiet --fresh-env --fail-on-warning docs build/docs

# The quick tests on the oldest SB3 and Gymnasium that the project supports, which are those that imitation pins.
test-oldest: $(VENV)/.test $(VENV)/.imitation
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt \
		--editable ".[imitation,test]"
	.venv-oldest/bin/python $(PYTEST) -m "not (slow or long)" --ignore tests/application/test_rl_zoo.py
	rm -rf build/oldest
	.venv-oldest/bin/python -m tests.stored write build/oldest
	$(BIN)/python -m tests.stored check build/oldest

# Speed and memory, each beside its peer.
benchmark: $(VENV)/.benchmark $(VENV)/.imitation
	$(INSTALL) --no-deps dnc==1.1.0  # its plain DNC does not use flann, which it requires
	for name in fast cartpole qep_steps es_step pendulum one_episode compiled_learners dnc_step dnc_training self_play sweep; do \
		echo "== $$name" && $(BIN)/python -m benchmarks.$$name --device $(DEVICE) || exit; done
	for name in demonstrations log_size many_results; do echo "== $$name" && $(BIN)/python -m benchmarks.$$name || exit; done

# Measurements that take no times, and so need no idle machine.
studies: $(VENV)/.benchmark $(VENV)/.imitation
	for name in fast_scores self_play_memory mcts_strength copy_task meta_controller recordings interval_coverage \
			log_to_onnx mixed_logs odd_experts offline_evaluation finetuning; do \
		echo "== $$name" && $(BIN)/python -m benchmarks.$$name || exit; done

imitation: $(VENV)/.core $(VENV)/.imitation

$(BIN)/python:
	$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'Python 3.11 or later is needed: make PYTHON=...')"
	$(PYTHON) -m venv $(VENV)

$(VENV)/.torch: | $(BIN)/python
	$(if $(TORCH_INDEX),$(INSTALL) --index-url $(TORCH_INDEX) torch)
	touch $@

$(VENV)/.core: pyproject.toml constraints.txt | $(VENV)/.torch
	$(INSTALL) --prefer-binary --editable .
	touch $@

# imitation beside the current SB3, which its own requirements would replace with an older one.
$(VENV)/.imitation: Makefile | $(VENV)/.core
	$(INSTALL) datasets jsonpickle scikit-learn tqdm
	$(INSTALL) --no-deps imitation==1.0.1 seals
	touch $@

# Not in the test extra, as it needs the current SB3.
$(VENV)/.peer: Makefile | $(VENV)/.core
	$(INSTALL) rl-zoo3
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.docs $(VENV)/.benchmark: $(VENV)/.%: pyproject.toml constraints.txt | $(VENV)/.torch
	$(INSTALL) --editable ".[$*]"
	touch $@
