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

# `make reference-fair` rebuilds one report, and `make reference` all. A trial in results/ is not trained again.
# The HTML page is left out, since it repeats every figure.
reference: $(patsubst reports/reference/%,reference-%,$(wildcard reports/reference/*))

reference-%: .venv/installed-dev
	$(ABLATE) run --grid $(or $(GRID),$*) $(OPTIONS) --out results/$*
	$(ABLATE) report results/$* --out reports/reference/$*
	rm reports/reference/$*/report.html

reference-default reference-released reference-appendix: OPTIONS = --seeds 100
reference-triad reference-zoo-parity: OPTIONS = --seeds 30
reference-controls: OPTIONS = --seeds 30 $(TUNED) --set tune.seeds=30
reference-extensions: OPTIONS = --seeds 30 $(TUNED) --set steps=20000
reference-tutorial: OPTIONS = $(TUNED) --set tune.seeds=5
reference-rainbow-factorial: OPTIONS = --seeds 20
reference-triad-tuned: GRID = triad
reference-triad-tuned: OPTIONS = --seeds 30 $(TUNED) --set steps=12500 --set n_steps=1 --set validation.every=125
reference-zoo: OPTIONS = --set 'env=[$(ZOO_TASKS), LunarLander-v3]'
reference-zoo-ablation: OPTIONS = --set 'env=[$(ZOO_TASKS)]'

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
