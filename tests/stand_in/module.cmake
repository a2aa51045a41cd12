# The GPU kernels, compiled for the CPU. Fibers switch stacks, which a fortified longjmp forbids.
set(folder ${CMAKE_CURRENT_LIST_DIR})
set_source_files_properties(${folder}/fibers.cpp PROPERTIES COMPILE_OPTIONS -U_FORTIFY_SOURCE)
add_cuda_module(_stand_in CXX
  SOURCES ${folder}/cublas.cpp ${folder}/fibers.cpp ${folder}/runtime.cpp
  INCLUDES ${folder}
  OPTIONS -O1 -fno-strict-aliasing)
