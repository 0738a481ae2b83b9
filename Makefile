PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/pmclick demo

# Each worker has one core, so more threads in BLAS or XLA would only spin.
test: .venv/installed
	OPENBLAS_NUM_THREADS=1 PJRT_NPROC=1 $(BIN)/pytest -q -n 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable . --group dev
	touch $@
