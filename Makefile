PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

LOWEST ?= .venv-lowest
NOT_LOWEST := inner_maps modules onnx_nodes report tutorial zoo

.PHONY: demo test test-lowest lint

demo: $(VENV)/installed
	$(BIN)/roitest demo

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto

# With the oldest release of each dependency that pyproject.toml allows. It leaves out the tests
# that need PyTorch or a browser, and ONNX's own cases, which differ from release to release.
test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest -q $(patsubst %,--ignore tests/test_%.py,$(NOT_LOWEST))

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install -q mpmath pytest uv
	$(LOWEST)/bin/uv pip install -q --python $(LOWEST) --resolution lowest-direct -e ".[dask,pandas]"
	touch $@

# The tests export their zoo of architectures with this release of PyTorch.
$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev,torch]" torch==2.13.0
	touch $@
