PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test test-unit lint format docs bench bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("LayerSpectra needs Python 3.15 or newer, \
	but $(PYTHON) is " + sys.version.split()[0] + ". Name another interpreter: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@

run: install
	$(BIN)/layerspectra up --demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

test-unit: install
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/unit --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: install
	$(BIN)/python docs/write_tables.py

# The two OPENBLAS variables would restrict NumPy to an older processor's kernels.
bench bench-gpu: install
	$(if $(DATA),,$(error Pass the CIFAR-10 image directory: make $@ DATA=DIRECTORY))
	$(BIN)/pip install --quiet --editable ".[bench]"
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.$(if $(filter bench,$@),speed,gpu) \
		"$(DATA)" $(if $(DEVICE),--device $(DEVICE)) $(OPTIONS)
