PYTHON ?= python3
BIN := .venv/bin
DEMO_DIR ?= runs/demo

.PHONY: setup demo test lint bench

setup: .venv/installed

.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/apt-attack run --run-dir "$(DEMO_DIR)/apt" --steps 100 \
		--victims densenet121.tv_in1k mobilenetv2_100.ra_in1k
	$(BIN)/textattack attack --recipe riatig --run-dir "$(DEMO_DIR)/riatig" --query-budget 500

test: setup
	$(BIN)/python -m pytest

bench: setup
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/classes.py
	$(BIN)/python benchmarks/riatig_search_cost.py
	$(BIN)/python benchmarks/apt_speed.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
