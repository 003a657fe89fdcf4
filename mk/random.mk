SEEDS ?= 20000
FIRST_SEED ?= 0

.PHONY: test-random

# Random graphs, optimized against the reference path. `make test` checks the first few hundred.
test-random: build .venv/.dev-installed
	TERCEL_VERIFY=1 PYTHONPATH=tests/python:$$PYTHONPATH $(PYTHON) -m random_graphs --first $(FIRST_SEED) --count $(SEEDS)
	TERCEL_VERIFY=1 PYTHONPATH=tests/python:$$PYTHONPATH $(PYTHON) -m random_graphs --first $(FIRST_SEED) --count $(SEEDS) --strained
