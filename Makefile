# PYTHON=... names the Python that .venv is made with. By default the set-up chooses one.
SETUP_PYTHON := "$(or $(PYTHON),python3)"
BIN := .venv/bin

.PHONY: fuzz test lint setup clean

# A timed run may take 30 s more than its budget, start-up included.
fuzz: setup
	$(BIN)/fusecheck run --seconds 30

test: setup
	$(BIN)/pytest -n auto

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy scripts
	scripts/lint-imports

# The set-up runs on an older Python than fusecheck does, so that it can look for a newer one.
setup:
	@$(SETUP_PYTHON) -c 'import sys; sys.version_info >= (3, 8) or sys.exit("fusecheck needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	@$(SETUP_PYTHON) scripts/set_up.py $(if $(PYTHON),--this-python)

# Caches and build output only: reports/ and .venv stay.
clean:
	rm -rf build dist .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
