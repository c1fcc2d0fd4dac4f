PYTHON ?= python3
BIN = .venv/bin
ABLATE = $(BIN)/sb3-ablation
ZOO_TASKS = env=[CartPole-v1, Acrobot-v1, MountainCar-v0, LunarLander-v3]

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
	for grid in controls triad extensions; do $(ABLATE) run --grid $$grid --seeds 30 || exit; done
	for grid in quick tutorial tabular counterexample classic-control; do $(ABLATE) run --grid $$grid || exit; done
	$(ABLATE) run --grid zoo-ablation --set '$(ZOO_TASKS)'
	$(ABLATE) run --grid zoo-parity --seeds 30
	for grid in default released appendix controls triad extensions quick tutorial tabular counterexample \
		classic-control zoo-ablation zoo-parity; do $(ABLATE) report results/$$grid --out reports/reference/$$grid || exit; done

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
