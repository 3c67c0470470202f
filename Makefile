PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_TRITON := $(abspath $(VENV))/oldest-triton
DENO := DENO_NO_UPDATE_CHECK=1 $(BIN)/python -m deno
TORCH ?= newest
PAIR := $(VENV)/pairs/torch-$(TORCH)
PAIR_TESTS ?= tests/flash
MARKS := not thorough

.PHONY: bench test test-all quick pair lint-python lint-scripts bytecode

# The tests that start no worker, browser or compiler.
QUICK := tests/sweep tests/verdict tests/test_git.py tests/workload/test_counts.py tests/workload/test_models.py \
	$(addprefix tests/gate/test_,decide.py plan.py reports.py) \
	$(addprefix tests/history/test_,changes.py findings.py load.py short.py) \
	$(addprefix tests/measure/test_,card.py outcome.py trace.py turn.py) \
	tests/asv_plugin/test_store.py tests/traffic/test_io_model.py tests/tune/test_table.py

# A case that fails still gets its dashboard, and still fails the target.
bench: $(VENV)/.installed
	$(BIN)/asv run; status=$$?; $(BIN)/asv publish && exit $$status

test: $(VENV)/.installed-dev
	$(MAKE) --no-print-directory -j 2 lint-python lint-scripts bytecode
	ATTNBENCH_OLDEST_TRITON="$(OLDEST_TRITON)" $(BIN)/python -m pytest -n 2 --dist loadfile \
		--no-loadscope-reorder -m "$(MARKS)"

test-all: MARKS :=
test-all: test

lint-python: $(VENV)/.installed-dev
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/python -c 'from importlinter.cli import lint_imports_command as lint; lint()' --no-cache

lint-scripts: $(VENV)/.installed-dev
	$(DENO) fmt --quiet --check
	$(DENO) lint --quiet
	$(DENO) check --quiet bench/attnbench/dashboard/static

# The tests start hundreds of processes.
bytecode: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q bench/attnbench kernels

quick: $(VENV)/.installed-dev
	$(BIN)/python -m ruff check .
	$(BIN)/python -m pytest -q $(QUICK)

# The kernel on one release of torch and the triton that it brings, in an environment of their own.
# They take 6 GB, which uv unpacks sooner than pip, and of which it should keep no second copy.
pair:
	test -x $(PAIR)/bin/uv || { $(PYTHON) -m venv $(PAIR) && $(PAIR)/bin/pip install --quiet uv; }
	$(PAIR)/bin/uv pip install --quiet --no-cache --python $(PAIR) --upgrade-package torch \
		'torch$(if $(filter newest,$(TORCH)),,==$(TORCH).*)' --editable . expecttest hypothesis transformers
	$(PAIR)/bin/uv pip freeze --python $(PAIR) | grep -E '^(torch|triton)=='
	$(PAIR)/bin/python -m pytest $(PAIR_TESTS)

$(VENV)/.installed: pyproject.toml tools/make_venv.py
	$(PYTHON) tools/make_venv.py $(VENV)
	touch $@

$(VENV)/.installed-dev: pyproject.toml tools/make_venv.py
	$(PYTHON) tools/make_venv.py $(VENV) --dev --oldest-triton "$(OLDEST_TRITON)"
	touch $@ $(VENV)/.installed
