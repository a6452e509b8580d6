PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= -n 2 --dist loadfile --no-loadscope-reorder
READY := .venv/.ready
PROTOC = PATH="$(CURDIR)/$(BIN):$$PATH" python -m grpc_tools.protoc -Iproto \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) \
	proto/wardfed_proto/v1/*.proto

.PHONY: setup demo test test-long lint format stubs check-stubs lock

setup: $(READY)

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/wardfed demo

# Two workers' OpenMP threads would spin against each other, which can be ten times slower.
test test-long: export OMP_NUM_THREADS = 1

test: $(READY)
	$(BIN)/pytest $(WORKERS) -m 'not long'

# Every command and service gets a new interpreter here. The short suite forks most of them: see tests/processes.py.
test-long: export FRESH_PROCESSES = 1
test-long: $(READY)
	$(BIN)/pytest $(WORKERS) -m long

lint: $(READY) check-stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

stubs: $(READY)
	$(call PROTOC,proto)

check-stubs: $(READY)
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(call PROTOC,$$fresh) && \
	diff -r -x '*.proto' -x __init__.py -x __pycache__ "$$fresh/wardfed_proto/v1" proto/wardfed_proto/v1

# Locks what .venv holds. A local suffix such as +cpu is dropped, so that the lock suits every platform.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > requirements.lock
