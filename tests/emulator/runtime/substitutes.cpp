// What the linker's --wrap puts in the place of two things that the module's objects refer to.
#include <dlfcn.h>

#include "runtime/session.h"

EXPORTED int cuCtxGetCurrent(void** context) {
  *context = nullptr;
  return 0;
}
EXPORTED int cuCtxSetCurrent(void*) { return 0; }

extern "C" {

void* __real_dlopen(const char* path, int flags);

// To itself alone, this module is the driver. PyTorch must not find a false one in the process.
void* __wrap_dlopen(const char* path, int flags) {
  Dl_info module;
  const bool is_driver = path && std::string_view(path) == "libcuda.so.1";
  if (is_driver && dladdr(reinterpret_cast<void*>(__wrap_dlopen), &module)) path = module.dli_fname;
  return __real_dlopen(path, flags);
}

// fastrnn::cuda::kBlasWorkspaceBytes. Poisoning the real 32 MiB would take longer than most calls.
extern const emulator::s64 __wrap__ZN7fastrnn4cuda19kBlasWorkspaceBytesE = 256;
}
