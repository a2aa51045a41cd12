cmake_minimum_required(VERSION 3.18...4.0)
project(fastrnn LANGUAGES CXX)

option(FASTRNN_BUNDLE_LIBGOMP "For portable wheels: include GCC's OpenMP library" OFF)
option(FASTRNN_EMULATE_AVX512 "For tests: build the AVX-512 kernels from AVX2 instructions" OFF)
option(FASTRNN_EMULATE_CUDA "For tests: add a module that interprets the CUDA kernels' PTX" OFF)
set(FASTRNN_EMULATED_TYPES "" CACHE STRING "For a quick build: only that module, in these types")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS CXX)

include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")

add_library(core OBJECT csrc/core/model.cpp csrc/core/network.cpp csrc/core/problem.cpp)

pybind11_add_module(_native NO_EXTRAS
  csrc/bindings/module.cpp
  csrc/cpu/device.cpp
  csrc/cpu/engine/blocks.cpp
  csrc/cpu/plan/cost_model.cpp
  csrc/cpu/plan/plan.cpp
  csrc/cpu/plan/schedule.cpp
  csrc/cpu/snapshots.cpp
  csrc/runtime/isa.cpp
  csrc/runtime/memory.cpp
  csrc/runtime/threads.cpp)
target_compile_definitions(_native PRIVATE FASTRNN_EMULATE_AVX512=$<BOOL:${FASTRNN_EMULATE_AVX512}>)
target_link_libraries(_native PRIVATE core Threads::Threads $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)

# One source, compiled for each instruction set. The linker keeps the first copy of an inline
# function that they share, such as std::vector's, so the narrowest must be added first.
# The SLP vectoriser would read pairs of freshly stored indices as one, which stalls each step.
function(add_kernels isa)
  add_library(kernels_${isa} OBJECT csrc/cpu/kernels.cpp)
  target_compile_definitions(kernels_${isa} PRIVATE FASTRNN_ISA=${isa})
  target_compile_options(kernels_${isa} PRIVATE -ffp-contract=fast -fno-tree-slp-vectorize ${ARGN})
  target_link_libraries(_native PRIVATE kernels_${isa})
endfunction()

add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -mavx2 -mfma -mf16c -mprfchw)
  if(FASTRNN_EMULATE_AVX512)
    add_kernels(avx512 -mavx2 -mfma -mf16c -mprfchw -Wno-psabi -DFASTRNN_EMULATED)
  else()
    add_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mprfchw)
  endif()
endif()

install(TARGETS _native DESTINATION fastrnn)

# A process loads one library of each name, so under its own name libgomp is shared with PyTorch,
# whichever comes first. auditwheel would rename it, and two pools of threads would fight for cores.
if(FASTRNN_BUNDLE_LIBGOMP)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libgomp.so.1
                  OUTPUT_VARIABLE libgomp OUTPUT_STRIP_TRAILING_WHITESPACE)
  get_filename_component(libgomp ${libgomp} REALPATH)
  install(FILES ${libgomp} DESTINATION fastrnn/_libs RENAME libgomp.so.1)
  install(FILES packaging/libgomp.txt DESTINATION fastrnn/_libs)
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/_libs")
endif()

include(cuda/module.cmake)
if(FASTRNN_EMULATE_CUDA)
  include(tests/emulator/module.cmake)
endif()
