# Each target first creates .venv with the Python of .python-version, which uv finds or downloads.
BIN := .venv/bin
PACKAGES := studies analysis simulation agents models datasets core
INSTALL_FLAGS ?= --compile-bytecode

# Without a uv on the PATH, a private copy is installed with any python3.
LOCAL_UV := .uv/bin/uv
UV := $(if $(shell command -v uv),uv,$(LOCAL_UV))
UV_PREREQUISITE := $(filter $(LOCAL_UV),$(UV))
# By default uv warns if its cache and the checkout are on different file systems.
export UV_LINK_MODE ?= copy

.PHONY: run test lint install FORCE

run: .venv/.installed
	$(BIN)/python run.py $(ARGS)

test: install
	$(BIN)/python -m pytest $(ARGS)

# mypy and import-linter do not follow setuptools' package-dir, so they read a copy with the installed layout.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/footfall
	cp -Rp footfall/. $(PACKAGES) build/typed/footfall
	cd build/typed && ../../$(BIN)/lint-imports --no-cache --no-logo ../../pyproject.toml
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache footfall

install: .venv/.installed-dev

.venv/.installed: pyproject.toml .venv/pyvenv.cfg | $(UV_PREREQUISITE)
	$(UV) pip install --python .venv $(INSTALL_FLAGS) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml .venv/pyvenv.cfg | $(UV_PREREQUISITE)
	$(UV) pip install --python .venv $(INSTALL_FLAGS) --editable '.[dev]'
	touch $@ .venv/.installed

# A .venv of another Python version is replaced. --seed adds pip, with which users install their own libraries.
VENV_IS_CURRENT := $(shell grep -Es '^version(_info)? = $(shell cat .python-version)([.]|$$)' .venv/pyvenv.cfg)
.venv/pyvenv.cfg: $(if $(VENV_IS_CURRENT),,FORCE) | $(UV_PREREQUISITE)
	rm -rf .venv
	$(UV) venv --seed .venv

# Inside the checkout, pyenv's python3 fails unless pyenv has the version in .python-version.
$(LOCAL_UV):
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --quiet uv
