# Each target makes its own virtual environment and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
CPP := $(shell find csrc cuda tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
SOURCES := CMakeLists.txt cuda/module.cmake pyproject.toml $(CPP) $(shell find python bench -name '*.py' -o -name '*.pyi')
STRICT := -C cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON
BUILD_INTO := $(PIP) --no-deps --upgrade $(STRICT) --target

.PHONY: demo test test-emulated compile-cuda bench lint format clean

demo: $(VENV)/fastrnn.stamp
	$(BIN)/python -m fastrnn demo

test: $(VENV)/fastrnn.stamp $(VENV)/test.group
	$(BIN)/python -m pytest

# The kernels that this machine may be unable to run: AVX-512 made of AVX2, and CUDA on the CPU.
test-emulated: $(VENV)/fastrnn.stamp $(VENV)/test.group
	$(BUILD_INTO) build/emulated -C cmake.define.FASTRNN_EMULATE_AVX512=ON -C cmake.define.FASTRNN_CUDA_STAND_IN=ON .
	PYTHONPATH=build/emulated $(BIN)/python -c 'import fastrnn._stand_in'
	PYTHONPATH=build/emulated $(BIN)/python -m pytest -k 'avx512 or stand_in'

# Builds the CUDA module for the oldest and the main architecture, with pip's nvcc and no GPU.
compile-cuda: TOOLKIT = $(shell $(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/nvidia/cu13
compile-cuda: $(VENV)/fastrnn.stamp $(VENV)/nvcc.group
	ln -sfn lib $(TOOLKIT)/lib64
	CUDACXX=$(TOOLKIT)/bin/nvcc CUDAARCHS='75-real;90-real' $(BUILD_INTO) build/cuda .
	PYTHONPATH=build/cuda $(BIN)/python -c 'import fastrnn._native_cuda'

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
