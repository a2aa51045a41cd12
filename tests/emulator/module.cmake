# fastrnn._emulator: the CUDA module's own objects, with this folder in place of CUDA and cuBLAS.
if(NOT TARGET cuda_host)
  message(FATAL_ERROR "The emulator needs nvcc, and CUDAARCHS with 75, 90 or both")
endif()
set(folder ${CMAKE_CURRENT_LIST_DIR})

# The interpreter reads the PTX that these embed.
foreach(part host ${cuda_types})
  target_compile_options(cuda_${part} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--no-compress>)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS ${folder}/*/*.cpp)
add_library(emulator OBJECT ${sources})
target_include_directories(emulator BEFORE PRIVATE ${folder})
target_include_directories(emulator SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(emulator PRIVATE
  -march=native -fwrapv -ffp-contract=off -fno-math-errno -fno-trapping-math)

set(built ${cuda_types})
if(FASTRNN_EMULATED_TYPES)
  separate_arguments(built UNIX_COMMAND ${FASTRNN_EMULATED_TYPES})
endif()
add_cuda_module(_emulator ${built})
target_link_libraries(_emulator PRIVATE emulator)
set_target_properties(_emulator PROPERTIES CUDA_RUNTIME_LIBRARY None)

# pybind11 then keeps its classes apart from the real module's, so one process can load both.
target_compile_definitions(_emulator PRIVATE PYBIND11_COMPILER_TYPE="_emulator")

# See runtime/substitutes.cpp.
target_link_options(_emulator PRIVATE
  LINKER:--wrap=dlopen LINKER:--wrap=_ZN7fastrnn4cuda19kBlasWorkspaceBytesE)

foreach(type ${cuda_types})
  if(NOT type IN_LIST built)
    add_cuda_objects(absent_${type} ${folder}/absent_type.cpp)
    target_compile_definitions(absent_${type} PRIVATE FASTRNN_TYPE=${type})
    target_link_libraries(_emulator PRIVATE absent_${type})
  endif()
endforeach()
