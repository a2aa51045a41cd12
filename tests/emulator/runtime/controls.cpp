// What tests/emulator/__init__.py calls, through ctypes.
#include <algorithm>

#include "machine/scheduler.h"
#include "ptx/decoder.h"
#include "runtime/session.h"

using namespace emulator;

// Starts afresh on the device of this architecture. Returns whether the build has code for it.
EXPORTED bool emulator_reset(int architecture) {
  return attempt([&] {
    const auto device =
        std::find_if(std::begin(kDevices), std::end(kDevices),
                     [&](const Device& one) { return one.architecture == architecture; });
    require(device != std::end(kDevices) && session().binaries.front().has(architecture),
            "no such device");
    session().device = device;
    session().random.seed();
    for (auto& [stub, kernel] : session().kernels) {
      kernel.permitted_shared_bytes = -1;
      kernel.permits_large_clusters = false;
    }
  });
}

EXPORTED void emulator_set_hooks(const Hooks* hooks) {
  attempt([&] {
    if (hooks->edit_ptx != session().hooks.edit_ptx) {
      for (auto& [stub, kernel] : session().kernels) kernel.programs.clear();
    }
    session().hooks = *hooks;
  });
}

EXPORTED void emulator_set_dry(bool is_dry) {
  attempt([&] { session().is_dry = is_dry; });
}

EXPORTED void emulator_declare_memory(u64 start, u64 bytes) {
  attempt([&] { declare_allocation(start, bytes); });
}

// Runs a kernel whose parameters are all pointers. Returns the message of its fault, or null.
EXPORTED const char* emulator_run(const char* ptx, const LaunchShape* shape, const char* pointers) {
  const bool succeeded = attempt([&] {
    const Program program = decode(ptx);
    Grid grid{*session().device,
              program,
              *shape,
              {pointers, pointers + program.requirements.parameter_bytes}};
    run_grid(grid, session().random);
  });
  return succeeded ? nullptr : last_fault().c_str();
}
