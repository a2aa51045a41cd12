# The CUDA module. tests/emulator links the same objects to a runtime of its own.
set(cuda_folder ${CMAKE_CURRENT_LIST_DIR})
set(cuda_types float double Half BFloat16)

# CUDAARCHS asks for CUDA by name. Otherwise it is built only for a GPU that is there to use it.
if(NOT "$ENV{CUDAARCHS}" STREQUAL "")
  set(wanted TRUE)
else()
  include(CheckLanguage)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities RESULT_VARIABLE failed ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" capabilities "${capabilities}")
  string(REPLACE "." "" capabilities "${capabilities}")
  list(FILTER capabilities INCLUDE REGEX "^(75|[89].|...)$")
  list(REMOVE_DUPLICATES capabilities)
  if(NOT failed AND capabilities)
    check_language(CUDA)
    set(wanted ${CMAKE_CUDA_COMPILER})
    set(CMAKE_CUDA_ARCHITECTURES ${capabilities})
  endif()
endif()

if(NOT wanted)
  return()
endif()

enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

# These are compiled only if a module that uses them is.
function(add_cuda_objects name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  target_include_directories(${name} BEFORE PRIVATE ${cuda_folder})
endfunction()

add_cuda_objects(cuda_host
  ${cuda_folder}/blas.cpp
  ${cuda_folder}/cost_model.cpp
  ${cuda_folder}/device.cpp
  ${cuda_folder}/plan.cpp
  ${cuda_folder}/platform/runtime.cu)
foreach(type ${cuda_types})
  add_cuda_objects(cuda_${type} ${cuda_folder}/engine.cu)
  target_compile_definitions(cuda_${type} PRIVATE FASTRNN_TYPE=${type})
endforeach()

# The arguments after the name are the types that it has kernels for.
function(add_cuda_module name)
  pybind11_add_module(${name} NO_EXTRAS ${cuda_folder}/bindings/module.cpp)
  target_compile_definitions(${name} PRIVATE FASTRNN_MODULE=${name})
  target_include_directories(${name} BEFORE PRIVATE ${cuda_folder})
  list(TRANSFORM ARGN PREPEND cuda_ OUTPUT_VARIABLE engines)
  target_link_libraries(${name} PRIVATE core cuda_host ${engines} ${CMAKE_DL_LIBS} Threads::Threads)
  install(TARGETS ${name} DESTINATION fastrnn)
endfunction()

if(NOT FASTRNN_EMULATED_TYPES)
  add_cuda_module(_native_cuda ${cuda_types})
endif()
