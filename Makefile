PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(shell command -v python$(PYTHON_VERSION) || echo python3)
BIN := .venv/bin
# With a test on every core, an OpenMP thread that spins while it waits takes the core from the thread that it waits for.
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

# uv downloads and unpacks in parallel, but does not read pip's configuration, so its index settings are passed on.
convert_pip_setting = $$($(BIN)/python -m pip config list | sed -n "s/^[^=]*\.$(1)='\(.*\)'/\1/p" | tail -n 1 \
	| sed 's/\\n/ /g; s/[^ ][^ ]*/--$(1)=&/g')
PIP_SETTINGS := $(foreach name,index-url extra-index-url find-links,$(call convert_pip_setting,$(name)))
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --constraint constraints.txt --system-certs \
	--index-strategy unsafe-best-match $(PIP_SETTINGS)
# A proxy may fetch a whole wheel before it sends the first byte.
export UV_HTTP_TIMEOUT ?= 300

# uv compiles no bytecode, so Python must cache that of the modules that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install lint pytest quick test constraints

demo: .venv/.installed
	$(BIN)/python cli.py demo

install: .venv/.installed-dev

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The static checks and the tests that are not marked slow: about a minute.
quick: lint
	$(PYTEST) -m "not slow"

test: lint pytest

pytest: install
	$(PYTEST)

# Pins every library at its latest release, for all platforms and supported Python versions.
constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version $(PYTHON_VERSION) --no-annotate \
		--custom-compile-command "make constraints" --group dev requirements.txt --output-file constraints.txt

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

$(BIN)/uv: .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet uv
	touch $@

.venv/.installed: $(BIN)/uv requirements.txt constraints.txt
	$(INSTALL) --requirement requirements.txt
	touch $@

.venv/.installed-dev: .venv/.installed pyproject.toml
	$(INSTALL) --group dev
	touch $@
