# The CUDA module. tests/stand_in builds the same sources for the CPU, with another `platform/`.
set(cuda_folder ${CMAKE_CURRENT_LIST_DIR})

function(add_cuda_module name language)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;INCLUDES;OPTIONS")
  pybind11_add_module(${name} NO_EXTRAS
    ${cuda_folder}/bindings/module.cpp
    ${cuda_folder}/blas.cpp
    ${cuda_folder}/plan.cpp
    ${PROJECT_SOURCE_DIR}/csrc/network.cpp
    ${arg_SOURCES})
  target_compile_definitions(${name} PRIVATE FASTRNN_MODULE=${name})
  target_include_directories(${name} BEFORE PRIVATE ${arg_INCLUDES} ${cuda_folder})
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)

  set_source_files_properties(${cuda_folder}/engine.cu PROPERTIES LANGUAGE ${language})
  foreach(type float double Half BFloat16)
    add_library(${name}_${type} OBJECT ${cuda_folder}/engine.cu)
    target_compile_definitions(${name}_${type} PRIVATE FASTRNN_TYPE=${type})
    target_compile_options(${name}_${type} PRIVATE ${arg_OPTIONS})
    target_include_directories(${name}_${type} BEFORE PRIVATE ${arg_INCLUDES} ${cuda_folder})
    target_link_libraries(${name} PRIVATE ${name}_${type})
  endforeach()
  install(TARGETS ${name} DESTINATION fastrnn)
endfunction()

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

if(wanted AND NOT FASTRNN_CUDA_STAND_IN)
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  add_cuda_module(_native_cuda CUDA SOURCES ${cuda_folder}/platform/runtime.cu)
endif()
