PYTHON ?= python3
BIN := .venv/bin
DEMO_DIR ?= runs/demo
# Container images often set this. Each process that a test starts would then compile PyTorch's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup lock demo test lint bench

setup: .venv/installed

.venv/installed: pyproject.toml setup.py requirements-lock.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --requirement requirements-lock.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

# torchattacks pins a release of requests that has known vulnerabilities. It works with the current one.
lock:
	echo 'requests>=2.32.4' | uv pip compile --quiet pyproject.toml --extra dev --override - --universal --upgrade \
		--no-header --no-annotate --output-file requirements-lock.txt

demo: setup
	$(BIN)/python recipes/demo/photos.py "$(DEMO_DIR)/photos"
	$(BIN)/apt-attack audit --model clip:ViT-B-16-SigLIP/webli --data "$(DEMO_DIR)/photos" \
		--run-dir "$(DEMO_DIR)/classifier" --eps 4 16 --limit 4 --steps 60
	$(BIN)/riatig audit --blocked recipes/demo/blocked.txt --generator python:recipes/demo/system.py:generate \
		--run-dir "$(DEMO_DIR)/blocklist" --false-positive-rate 0.05
	$(BIN)/textattack attack --recipe riatig --run-dir "$(DEMO_DIR)/riatig" --query-budget 500

# Without a browser, the tests of the pages are skipped.
test: setup
	-command -v chromium || command -v google-chrome || $(BIN)/playwright install --only-shell chromium
	$(BIN)/python -m pytest --numprocesses auto --dist worksteal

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
