PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_TRITON := $(abspath $(VENV))/oldest-triton

.PHONY: bench test

# A case that fails still gets its dashboard, and still fails the target.
bench: $(VENV)/.installed
	$(BIN)/asv run; status=$$?; $(BIN)/asv publish && exit $$status

test: $(VENV)/.installed-dev
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
	ATTNBENCH_OLDEST_TRITON="$(OLDEST_TRITON)" $(BIN)/python -m pytest -n 2 --dist loadfile

$(VENV)/.installed: pyproject.toml tools/make_venv.py
	$(PYTHON) tools/make_venv.py $(VENV)
	touch $@

$(VENV)/.installed-dev: pyproject.toml tools/make_venv.py
	$(PYTHON) tools/make_venv.py $(VENV) --dev --oldest-triton "$(OLDEST_TRITON)"
	touch $@ $(VENV)/.installed
