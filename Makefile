PYTHON ?= python3
VENV ?= .venv
LISTS ?= $(addprefix benchmarks/,reduce.txt fused.txt topk.txt users.txt contract.txt epilogue.txt)
BIN := $(VENV)/bin

.PHONY: figures demo test lint matrix soak bench gpu

demo: $(VENV)/core.stamp
	$(BIN)/autotune tune "argmax(f32[64,128256], axis=1)" --trials 64 --db tuned.db
	$(BIN)/python examples/01_tune_and_apply.py

# The tests start hundreds of processes, and each would compile our source again without bytecode,
# and spin BLAS threads that it has no use for.
test: $(VENV)/dev.stamp
	OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p autotune
	$(BIN)/lint-imports

# Other Pythons, our lowest dependencies and AArch64. docs/testing.md lists the tools that it needs.
matrix: $(VENV)/matrix.stamp
	$(BIN)/python -m tests.matrix --steps $(STEPS) --tests $(TESTS)

# About four hours on two cores.
soak: $(VENV)/peers.stamp $(VENV)/dev.stamp
	AUTOTUNE_EXAMPLES=100 $(MAKE) test
	AUTOTUNE_EXAMPLES=500 $(BIN)/python -m pytest tests/models
	$(BIN)/python -m tests.soak.pairs cpu 100000
	$(BIN)/python -m tests.soak.pairs cuda-sim 2000
	$(BIN)/python -m tests.soak.graphs 5000
	$(BIN)/python -m tests.soak.graphs 1000 --exports
	$(BIN)/python -m tests.pytorch.opinfo
	$(BIN)/python -m tests.soak.fuzz 20000
	$(BIN)/python -m tests.soak.kills 200
	$(BIN)/python -m tests.soak.serving 60

bench: $(VENV)/peers.stamp
	$(BIN)/python -m benchmarks.tuning
	$(BIN)/python -m benchmarks.compare $(LISTS)

# Remakes the tables of docs/performance.md. It needs an idle machine for about two hours.
figures: $(VENV)/peers.stamp
	$(BIN)/python -m benchmarks.page $(if $(MODELS),--models $(MODELS)) $(if $(SPACES),--spaces $(SPACES))

# It installs nothing, since a GPU host usually has its own PyTorch and CuPy.
gpu:
	$(PYTHON) -m benchmarks.gpu $(STEPS) $(if $(filter file,$(origin LISTS)),,--lists $(LISTS))

$(VENV)/core.stamp: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable .
	touch $@

$(VENV)/%.stamp: $(VENV)/core.stamp
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable ".[$*]"
	touch $@
