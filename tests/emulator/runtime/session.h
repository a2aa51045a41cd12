// What the emulated runtime remembers between calls.
#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <initializer_list>
#include <map>
#include <mutex>

#include "machine/state.h"
#include "ptx/fat_binary.h"

// The module hides its symbols, but for those that dlsym or Python must find.
#define EXPORTED extern "C" [[gnu::visibility("default")]]

namespace emulator {

struct Kernel {
  FatBinary* binary;
  std::string symbol, name;
  std::map<int, Program> programs = {};  // By architecture, once it has been used there.
  int permitted_shared_bytes = -1;       // Negative until it opts in.
  bool permits_large_clusters = false;
};

// Python's callbacks, each of which may be null. tests/emulator/__init__.py has the same layout.
struct Hooks {
  void (*on_launch)(const char* kernel, LaunchShape* shape);
  void (*on_call)(const char* function, const s64* sizes, int count);
  const char* (*edit_ptx)(const char* kernel, const char* text);
};

struct Session {
  std::recursive_mutex mutex;
  std::deque<FatBinary> binaries;
  std::map<const void*, Kernel> kernels;  // By the address of their stubs on the host.
  const Device* device = &kDevices[0];
  Random random;
  Hooks hooks{};
  bool is_dry = false;  // If so, work is checked and logged, but not done.

  Kernel& kernel_at(const void* stub);
  const Program& program_of(Kernel& kernel);

  // Reports a call that is not a launch. Returns whether to do its work.
  bool log(const char* function, std::initializer_list<s64> sizes) const;
};

Session& session();

// The message of this thread's last failure.
std::string& last_fault();

// Runs a call of the runtime. Returns whether it was free of faults.
template <class Body>
bool attempt(Body body) {
  const std::lock_guard lock(session().mutex);
  try {
    body();
    return true;
  } catch (const std::exception& fault) {
    last_fault() = fault.what();
    return false;
  }
}

}  // namespace emulator
