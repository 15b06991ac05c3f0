PYTHON ?= python3
BIN := .venv/bin
BROKER_DATA ?= build/kafka/broker
LONG_TESTS := tests/cluster tests/upgrade tests/test_install.py tests/test_dashboard.py tests/test_script.py \
	tests/test_serve_safety.py tests/input/test_replay.py tests/input/test_streams.py

.PHONY: demo shop test test-long test-bounds test-public-numba test-kafka broker lint bench

demo: .venv/installed-demo
	@$(BIN)/tiderec demo
	@$(BIN)/python -m examples.storefront --offer

shop: .venv/installed-demo
	@$(BIN)/python -m examples.storefront

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile $(addprefix --ignore=,$(LONG_TESTS))

test-long: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile $(LONG_TESTS)

test-bounds: .venv/installed-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n 2 --dist loadfile tests/test_every_model.py tests/test_visitors.py

test-public-numba: .venv/installed-dev
	TIDEREC_TEST_PUBLIC_NUMBA=1 $(BIN)/pytest -q -n 2 tests/test_compiled.py tests/test_every_model.py -k "test_compiled or planted and (ranker or social)"

test-kafka: .venv/installed-dev
	$(BIN)/pytest -q tests/kafka

broker:
	@exec $(PYTHON) -m tests.kafka.apache $(BROKER_DATA)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "tiderec needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv
