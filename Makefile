PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/roitest demo

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto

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

# The tests export their zoo of architectures with this release of PyTorch.
$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev,torch]" torch==2.13.0
	touch $@
