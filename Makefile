# Every target installs what it needs into $(VENV): the Python version in .python-version, and the
# library versions in requirements.lock. $(PYTHON), of any version, only installs uv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV_VENV := $(abspath $(VENV))-uv
UV := $(UV_VENV)/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python=$(BIN)/python --constraint=requirements.lock

.PHONY: demo install test test-slow test-reference lint docs check-wheel benchmark lock

demo: install
	$(BIN)/temporal-jax demo $(if $(value DATA),--data="$$DATA")

install: $(VENV)/.base

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

test-slow: $(VENV)/.dev
	$(BIN)/pytest --numprocesses=2 --dist=loadfile -m "slow and not reference"

test-reference: $(VENV)/.dev $(VENV)/.reference
	$(BIN)/pytest -m reference tests/pretrained

lint: $(VENV)/.dev
	$(BIN)/shellcheck launch/*.sh .ci/run .ci/check-wheel
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/generate_reference.py

check-wheel: $(VENV)/.python
	bash .ci/check-wheel $(UV)

benchmark: $(VENV)/.bench
	$(BIN)/python -m benchmarks

lock: | $(UV)
	$(UV) pip compile setup.cfg --extra=dev --universal --fork-strategy=fewest --upgrade \
		--python-version=$$(cat .python-version) --no-header --no-annotate --quiet \
		--output-file=requirements.lock

# Outside the checkout, because pyenv's python3 fails if it lacks the version in .python-version.
$(UV):
	cd / && $(PYTHON) -m venv $(UV_VENV)
	$(UV_VENV)/bin/python -m pip install --quiet uv

$(VENV)/.python: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed --python=$$(cat .python-version) $(VENV)
	@touch $@

$(VENV)/.base: setup.cfg requirements.lock $(VENV)/.python
	@echo "Installing into $(VENV)."
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev $(VENV)/.bench $(VENV)/.reference: $(VENV)/.%: setup.cfg requirements.lock \
		$(VENV)/.python
	$(INSTALL) --editable ".[$*]"
	@touch $@ $(VENV)/.base
