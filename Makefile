PYTHON ?= python3
BIN := .venv/bin

# The tests start many processes, and each would otherwise compile all of numba's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint docs bench clean build/installed

demo: .venv/.base
	$(BIN)/graphflow spmv random:100000:10 --rounds 100 --normalize --verify

test: lint
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

test-all: lint
	$(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/.test build/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/installed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache graphflow

docs: .venv/.docs build/installed
	$(BIN)/mkdocs build

# Neither mypy nor MkDocs can follow setuptools' package-dir mapping, so they read a copy laid out as installed.
build/installed:
	rm -rf $@ && mkdir -p $@
	cp -R graphflow $@/ && cp -R apps codelets host $@/graphflow/

# A script that can plot draws the picture of its name in docs/images.
bench: .venv/.bench
	for script in benchmarks/bench_*.py; do \
		picture=docs/images/$$(basename $$script .py | sed 's/bench_//; s/_/-/g').png; \
		$(BIN)/python $$script $$(grep -q '"--plot"' $$script && echo --plot $$picture) || exit 1; \
	done
	$(BIN)/python tools/wave_plot.py

clean:
	rm -rf .venv build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.test .venv/.docs .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[gpt2,mlir,$*]"
	touch $@
