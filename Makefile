PYTHON ?= python3
BIN = .venv/bin
ABLATE = $(BIN)/sb3-ablation
ZOO_TASKS = CartPole-v1, Acrobot-v1, MountainCar-v0
TUNED = --set 'tune.over.learning_rate=[3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2]'

.PHONY: study test lint bench reference

study: .venv/installed
	$(ABLATE) run --grid default
	$(ABLATE) report

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed-dev .venv-jax/installed
	$(BIN)/python -m benchmarks --jax .venv-jax/bin/python $(PARTS)

# Rebuilds reports/reference. A trial that is already in results/ is not trained again.
reference: .venv/installed-dev
	for grid in default released appendix; do $(ABLATE) run --grid $$grid --seeds 100 || exit; done
	for grid in fair targets quick tabular counterexample classic-control; do $(ABLATE) run --grid $$grid || exit; done
	for grid in triad zoo-parity; do $(ABLATE) run --grid $$grid --seeds 30 || exit; done
	$(ABLATE) run --grid controls --seeds 30 $(TUNED) --set tune.seeds=30
	$(ABLATE) run --grid extensions --seeds 30 $(TUNED) --set steps=20000
	$(ABLATE) run --grid tutorial $(TUNED) --set tune.seeds=5
	$(ABLATE) run --grid triad --seeds 30 $(TUNED) --set steps=12500 --set n_steps=1 --set validation.every=125 \
		--out results/triad-tuned
	$(ABLATE) run --grid zoo --set 'env=[$(ZOO_TASKS), LunarLander-v3]'
	$(ABLATE) run --grid zoo-ablation --set 'env=[$(ZOO_TASKS)]'
	for grid in minatar minatar-tuned; do $(ABLATE) run --grid $$grid || exit; done
	for name in $$(ls reports/reference); do $(ABLATE) report results/$$name --out reports/reference/$$name || exit; done

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@

.venv-jax/installed: benchmarks/jax-requirements.txt
	$(PYTHON) -m venv .venv-jax
	.venv-jax/bin/pip install -q -r $<
	touch $@
