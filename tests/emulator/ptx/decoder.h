#pragma once

#include "ptx/program.h"

namespace emulator {

// Throws a fault for any instruction, modifier or register that the emulator does not know.
Program decode(std::string_view kernel_text);

}  // namespace emulator
