// The registers that tell a thread where it is.
#pragma once

#include "machine/state.h"

namespace emulator {

SpecialRegister::Value find_special_register(const std::string& name);

}  // namespace emulator
