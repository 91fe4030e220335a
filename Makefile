PYTHON ?= python3
BIN := .venv/bin
BENCH := benchmarks/.venv

.PHONY: demo test check page check-page bench lock reference

demo: .venv/installed
	$(BIN)/python -m examples.loan_approval demo

test: .venv/installed
	$(BIN)/python -m pytest

check: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/installed
	$(BIN)/python docs/reference.py

page: ui/node_modules/.package-lock.json
	npm --prefix ui run --silent format
	npm --prefix ui run --silent build

check-page: ui/node_modules/.package-lock.json
	npm --prefix ui run --silent check
	npm --prefix ui run --silent build -- --outDir dist
	@diff --recursive --brief ui/dist src/stepwell/inspector/page \
		|| { echo "The committed page is not that of the sources in ui/. Run: make page"; exit 1; }

ui/node_modules/.package-lock.json: ui/package-lock.json
	npm --prefix ui ci --silent --ignore-scripts --no-audit --no-fund

bench: $(BENCH)/installed
	$(BENCH)/bin/python -m benchmarks $(ARGS)

lock: .venv/installed
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev --output-file requirements-dev.txt pyproject.toml
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra server --extra postgres --extra redis --extra encryption --group bench \
		--constraint requirements-dev.txt --output-file benchmarks/requirements.txt pyproject.toml

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	$(BIN)/python -m compileall -q src
	touch $@

$(BENCH)/installed: benchmarks/requirements.txt
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/python -m pip install --quiet --requirement benchmarks/requirements.txt
	$(BENCH)/bin/python -m pip install --quiet --no-deps --editable .
	touch $@
