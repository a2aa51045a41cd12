# Each target makes its own virtual environment and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
CPP := $(shell find csrc -name '*.h' -o -name '*.cpp')
SOURCES := CMakeLists.txt pyproject.toml $(CPP) $(shell find python bench -name '*.py' -o -name '*.pyi')
STRICT := -C cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON

.PHONY: demo test test-avx512 bench lint format clean

demo: $(VENV)/fastrnn.stamp
	$(BIN)/python -m fastrnn demo

test: $(VENV)/fastrnn.stamp $(VENV)/test.group
	$(BIN)/python -m pytest

# The AVX-512 kernels, made of AVX2 instructions, for processors that cannot run the real ones.
test-avx512: $(VENV)/fastrnn.stamp $(VENV)/test.group
	$(PIP) --no-deps --upgrade --target build/avx512 $(STRICT) -C cmake.define.FASTRNN_EMULATE_AVX512=ON .
	PYTHONPATH=build/avx512 $(BIN)/python -m fastrnn info | grep 'instruction set: avx512'
	PYTHONPATH=build/avx512 $(BIN)/python -m pytest -k avx512

bench: $(VENV)/fastrnn.stamp $(VENV)/rivals.group
	$(BIN)/python -m fastrnn bench

lint: $(VENV)/fastrnn.stamp $(VENV)/lint.group
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --package fastrnn
	$(BIN)/clang-format --dry-run --Werror $(CPP)

format: $(VENV)/lint.group
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CPP)

clean:
	rm -rf .venv build

$(VENV)/pip.stamp:
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	touch $@

$(VENV)/%.group: pyproject.toml | $(VENV)/pip.stamp
	$(PIP) --group $*
	touch $@

$(VENV)/fastrnn.stamp: $(SOURCES) | $(VENV)/pip.stamp
	$(PIP) $(if $(CI),$(STRICT)) .
	touch $@
