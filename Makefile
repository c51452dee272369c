PYTHON ?= python3
BIN := .venv/bin
PYTEST_ARGS ?= -m "not slow" --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

# The tests start Reverie in many processes, which would each compile its source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-all test-versions test-lowest test-newest lint pytest format

demo: .venv/has-base
	$(BIN)/reverie train Pendulum-v1 --observe pixels --steps 6000 --out runs/demo

test: .venv/has-all
	$(MAKE) --no-print-directory --jobs 2 pytest lint docs MARKS="not slow"

test-all: lint docs pytest

test-versions: test-lowest test-newest

# The lowest version that pyproject.toml allows of each direct dependency, and the newest that PYTHON can have.
test-lowest: RESOLUTION := lowest-direct
test-newest: RESOLUTION := highest
test-lowest test-newest: test-%: build/uv/bin/uv
	$< venv --quiet --clear --python $(PYTHON) build/$*
	$< pip install --quiet --python build/$* --resolution $(RESOLUTION) --requirements pyproject.toml --extra all --editable .
	build/$*/bin/pytest $(PYTEST_ARGS)

build/uv/bin/uv:
	$(PYTHON) -m venv build/uv
	build/uv/bin/pip install --quiet uv

lint: .venv/has-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/has-all
	$(BIN)/pytest -m "$(MARKS)" --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

# Builds build/site, and fails on a broken link or anchor.
docs: .venv/has-all
	$(BIN)/mkdocs build

format: .venv/has-all
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Reverie needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/has-base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

# uv is a minute quicker, but it does not read pip's settings, which some networks need.
.venv/has-all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[all]' || $(BIN)/pip install --quiet --editable '.[all]'
	@touch $@ .venv/has-base
