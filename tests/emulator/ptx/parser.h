// Turns the text of one kernel into statements whose names are resolved.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "numbers.h"

namespace emulator {

// The address of a block's first byte of shared memory. Below it, a null pointer faults.
constexpr u32 kSharedBase = 1 << 10;

struct Term {
  bool is_register = false, is_negated = false;
  u64 value = 0;  // A register's index, a number's bits, an address, or a label's statement.
};

// One term, or several as in {%r1, %r2} and %r1|%p1.
struct Argument {
  std::vector<Term> terms;
  bool is_address = false;
  s32 offset = 0;
};

struct Statement {
  std::string text, opcode;
  Term guard{false, false, 1};
  std::vector<Argument> arguments;
};

struct Register {
  bool is_wide;
  std::string special;  // The name of one that the hardware sets, such as %tid.x.
};

// What a kernel's directives say of it.
struct Requirements {
  std::vector<int> parameter_offsets, parameter_sizes;
  int parameter_bytes = 0, static_shared_bytes = 0, local_bytes = 0;
  int most_threads = 1024, least_blocks = 1;  // __launch_bounds__
};

struct Syntax {
  Requirements requirements;
  std::vector<Register> registers;
  std::vector<Statement> statements;
};

Syntax parse(std::string_view text);

}  // namespace emulator
