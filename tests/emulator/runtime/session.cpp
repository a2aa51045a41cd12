#include "runtime/session.h"

#include "ptx/decoder.h"

namespace emulator {

// It is never destroyed, since objects unregister their kernels as the process ends.
Session& session() {
  static Session& only = *new Session;
  return only;
}

std::string& last_fault() {
  thread_local std::string message;
  return message;
}

Kernel& Session::kernel_at(const void* stub) {
  const auto found = kernels.find(stub);
  require(found != kernels.end(), "the function is not a kernel");
  require(found->second.binary->has(device->architecture), "the build has no PTX for this device");
  return found->second;
}

const Program& Session::program_of(Kernel& kernel) {
  const int architecture = device->architecture;
  if (!kernel.programs.count(architecture)) {
    std::string text = kernel.binary->kernel_text(architecture, kernel.symbol);
    if (hooks.edit_ptx) {
      if (const char* edited = hooks.edit_ptx(kernel.name.c_str(), text.c_str())) text = edited;
    }
    kernel.programs.emplace(architecture, decode(text));
  }
  return kernel.programs.at(architecture);
}

bool Session::log(const char* function, std::initializer_list<s64> sizes) const {
  if (hooks.on_call) hooks.on_call(function, sizes.begin(), sizes.size());
  return !is_dry;
}

}  // namespace emulator
