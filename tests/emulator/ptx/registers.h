// PTX names thousands of registers. Sharing rows among them keeps a warp's state in the CPU's
// cache.
#pragma once

#include "ptx/program.h"

namespace emulator {

struct Allocation {
  std::vector<u32> first_rows;  // For each register.
  int rows = 0;
};

// In `code`, an operand's `row` is still the index of its register. One that may be read before it
// is written has its row from the start, so it holds what the row was first filled with.
Allocation allocate_registers(const std::vector<Instruction>& code,
                              const std::vector<Register>& registers);

}  // namespace emulator
