# Each target makes its own virtual environment and installs what it needs. See docs/building.md.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
PIP := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/python -m pytest
CPP := $(shell find csrc cuda tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
SOURCES := CMakeLists.txt pyproject.toml $(CPP) $(shell find cuda tests -name '*.cmake' -o -name '*.inc') \
	$(shell find python bench -name '*.py' -o -name '*.pyi')
STRICT := -C cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON

.PHONY: demo bench wheel lint format clean emulator budget budget-table compile-cuda test test-slow \
	test-emulated test-sanitized test-threads test-clang test-no-openmp test-arm test-install test-pytorch

demo: $(VENV)/fastrnn.stamp
	$(BIN)/python -m fastrnn demo

bench: $(VENV)/fastrnn.stamp $(VENV)/rivals.group
	$(BIN)/python -m fastrnn bench

test: $(VENV)/fastrnn.stamp $(VENV)/test.group
	$(PYTEST)

test-slow: $(VENV)/fastrnn.stamp $(VENV)/kernel-tests.group
	$(PYTEST) --verbose tests/slow

lint: $(VENV)/fastrnn.stamp $(VENV)/lint.group
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --package fastrnn --package tools
	$(BIN)/mypy --allow-subclassing-any --allow-untyped-decorators examples # PyTorch is not followed.
	$(BIN)/clang-format --dry-run --Werror $(CPP)

format: $(VENV)/lint.group
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CPP)

clean:
	rm -rf .venv build dist

# An sdist, and from it a wheel: with code for every GPU if nvcc is there. `CUDAARCHS=` leaves it out.
# Each of these also serves the later GPUs of its generation, and the last has PTX for future ones.
ALL_GPUS := 75-real;80-real;90-real;100-real;$(if $(filter aarch64,$(shell uname -m)),110-real;)120
wheel test-install: export CUDAARCHS ?= $(if $(CUDACXX)$(shell command -v nvcc),$(ALL_GPUS))
wheel: $(VENV)/wheel.group
	rm -rf dist
	$(BIN)/python -m build $(if $(CI),$(STRICT)) -C cmake.define.FASTRNN_BUNDLE_LIBGOMP=ON
	$(BIN)/auditwheel repair --wheel-dir dist dist/*-linux_*.whl
	rm dist/*-linux_*.whl

test-install: wheel $(VENV)/test.group
	$(PYTEST) --noconftest tests/install

# The oldest and the newest PyTorch that the docs name, each in an environment of its own.
PYTORCH_RELEASES = 2.11.0 2.16.0
test-pytorch: $(PYTORCH_RELEASES:%=test-pytorch-%)
PYTORCH_TESTS = $(addprefix tests/test_,released.py import_torch.py torch_accelerate.py torch_freeze.py \
	torch_loops.py torch_module.py torch_process.py torch_tracing.py)
test-pytorch-%: build/plain/built
	$(PYTHON) -m venv --without-pip build/pytorch-$*
	$(BIN)/python -m pip --python build/pytorch-$* install --quiet --group kernel-tests torch==$*
	$(WITH_BUILD) build/pytorch-$*/bin/python -m pytest $(PYTORCH_TESTS)

# Other builds. Each is installed in build/NAME/site, and compiles only what has changed.

install_in = $(PIP) . --no-deps --no-build-isolation --upgrade --target $1/site -C build-dir=$1/cmake
.PRECIOUS: build/%/built
build/%/built: $(SOURCES) | $(VENV)/build.group $(VENV)/kernel-tests.group
	$(call install_in,$(@D)) $(OPTIONS)
	touch $@

WITH_BUILD = PYTHONPATH=$(abspath $(<D))/site
QUICK_TESTS := tests/test_guard_pages.py tests/test_accuracy.py tests/test_dropout.py tests/test_precision.py

# The kernels that this machine may be unable to run: AVX-512 made of AVX2, and CUDA on an emulator.
# nvcc runs once for each type and architecture. Its objects hold both machine code and PTX, and
# serve both the real module and the emulator.
NVCC := $(abspath $(VENV))/cuda/bin/nvcc
build/emulated/built emulator: export CUDACXX = $(NVCC)
build/emulated/built: export CUDAARCHS = 75;90
build/emulated/built: OPTIONS = $(STRICT) -C cmake.define.FASTRNN_EMULATE_AVX512=ON \
	-C cmake.define.FASTRNN_EMULATE_CUDA=ON
build/emulated/built: | $(VENV)/cuda
test-emulated: build/emulated/built $(VENV)/test.group
	$(WITH_BUILD) $(BIN)/python -c 'import fastrnn._native_cuda, fastrnn._emulator'
	$(WITH_BUILD) $(PYTEST) -k 'avx512 or sm_75 or sm_90 or emulator'

# The machine code of each kernel, against its budget and against the planner's table.
SASS = $(BIN)/python -m tools.sass $(<D)/site/fastrnn/_native_cuda*.so
budget: build/emulated/built
	$(SASS)

budget-table: build/emulated/built
	$(SASS) --write

# The emulator alone, for work on a kernel: no machine code, and only what is named here.
ARCH = 90
TYPES = float
emulator: export CUDAARCHS = $(ARCH)-virtual
emulator: | $(VENV)/build.group $(VENV)/cuda
	$(call install_in,build/sm_$(ARCH)) -C cmake.define.FASTRNN_EMULATE_CUDA=ON \
		-C cmake.define.FASTRNN_EMULATED_TYPES='$(TYPES)'

# libstdc++ is loaded first because its `new` throws when memory runs out, and the sanitizer's aborts.
SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
build/sanitized/built: OPTIONS = -C cmake.define.FASTRNN_EMULATE_AVX512=ON -C install.strip=false \
	-C cmake.build-type=None -C cmake.define.CMAKE_CXX_FLAGS='-O1 -g1 $(SANITIZERS)'
test-sanitized: build/sanitized/built
	$(WITH_BUILD) LD_PRELOAD="$$($(CXX) -print-file-name=libstdc++.so) $$($(CXX) -print-file-name=libasan.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:verify_asan_link_order=0:quarantine_size_mb=32 \
	UBSAN_OPTIONS=print_stacktrace=1 \
	$(PYTEST) --capture=sys tests/test_guard_*.py tests/test_steps.py tests/test_stream.py tests/test_equivalence.py \
		tests/test_prepared.py tests/test_wanted.py tests/test_precision.py \
		-k 'not (reference or drawn or gpu or pytorch or autocast or 30_percent or half_types) and (not planned_splits or -3-)'

build/thread-sanitized/built: OPTIONS = -C install.strip=false \
	-C cmake.build-type=None -C cmake.define.CMAKE_CXX_FLAGS='-O1 -g1 -fsanitize=thread'
test-threads: build/thread-sanitized/built
	$(WITH_BUILD) LD_PRELOAD="$$($(CXX) -print-file-name=libtsan.so)" \
	TSAN_OPTIONS=ignore_noninstrumented_modules=1:halt_on_error=1 \
	$(PYTEST) --capture=sys tests/test_guard_pages.py tests/test_prepared.py tests/test_wanted.py \
		tests/test_process.py::test_calls_from_several_python_threads \
		-k 'not (avx or start or float64 or gpu or tensors or bite)'

build/clang/built: OPTIONS = $(STRICT) -C cmake.define.CMAKE_CXX_COMPILER=clang++
test-clang: build/clang/built
	$(WITH_BUILD) $(PYTEST) $(QUICK_TESTS)

build/no-openmp/built: OPTIONS = $(STRICT) -C cmake.define.CMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON
test-no-openmp: build/no-openmp/built
	$(WITH_BUILD) OMP_NUM_THREADS=2 $(BIN)/python -c 'import fastrnn; assert fastrnn.get_num_threads() == 1'
	$(WITH_BUILD) $(PYTEST) $(QUICK_TESTS)

# One kernel of each family, for the generations that no other check compiles.
compile-cuda: | $(VENV)/cuda
	mkdir -p build
	$(NVCC) -std=c++17 -Icuda -Icsrc --Werror all-warnings --fatbin -o build/families.fatbin \
		$(foreach arch,80 120,-gencode arch=compute_$(arch),code=sm_$(arch)) tests/one_of_each_family.cu

# NEON: a cross build, tested by conda-forge's Python for Arm under QEMU.
ARM := $(abspath build/arm/root)
build/arm/root/python:
	tests/arm/unpack-python $(ARM)

build/arm/root/site: | build/arm/root/python $(VENV)/pip.stamp
	$(PIP) --group kernel-tests --target $@ --only-binary :all: --platform manylinux_2_28_aarch64 \
		--python-version $$($(ARM)/python -c 'import platform; print(platform.python_version())')

build/arm/built: $(SOURCES) | build/arm/root/site $(VENV)/build.group
	$(BIN)/cmake -B $(@D)/cmake -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
		-DCMAKE_COMPILE_WARNING_AS_ERROR=ON -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
		-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
		-DCMAKE_POLICY_DEFAULT_CMP0190=NEW -DCMAKE_CROSSCOMPILING_EMULATOR=env \
		-DPython_EXECUTABLE=$(ARM)/python -Dpybind11_DIR=$$($(BIN)/pybind11-config --cmakedir)
	$(BIN)/cmake --build $(@D)/cmake
	rm -rf $(@D)/site
	$(BIN)/cmake --install $(@D)/cmake --prefix $(@D)/site
	cp -r python/fastrnn $(@D)/site
	touch $@

test-arm: build/arm/built
	$(WITH_BUILD):$(ARM)/site $(ARM)/python -m pytest $(QUICK_TESTS) tests/test_steps.py tests/test_process.py \
		-k 'baseline or subnormals'

# The environment.

$(VENV)/pip.stamp:
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	touch $@

.PRECIOUS: $(VENV)/%.group
$(VENV)/%.group: pyproject.toml | $(VENV)/pip.stamp
	$(PIP) --group $*
	touch $@

$(VENV)/fastrnn.stamp: $(SOURCES) | $(VENV)/pip.stamp
	$(PIP) $(if $(CI),$(STRICT)) .
	touch $@

# In a folder of its own, since PyTorch installs parts of another release of CUDA.
$(VENV)/cuda: | $(VENV)/pip.stamp
	$(PIP) --group nvcc --target $(VENV)/nvcc
	ln -s nvcc/nvidia/cu13 $@
	ln -sfn lib $@/lib64
