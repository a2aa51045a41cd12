// A problem as the CPU runs it.
#pragma once

#include "core/call.h"
#include "core/problem.h"
#include "cpu/plan/plan.h"
#include "cpu/plan/schedule.h"
#include "runtime/memory.h"

namespace fastrnn {

struct Job : Problem {
  Job(const Model& model, const Arguments& arguments)
      : Problem(model, arguments), schedule(*this, arguments.steps(*this)) {}

  Schedule schedule;
  Plan plan{};
  Buffer tape{};  // Filled by a forward pass that saves; see cpu/engine/tape.h.
  bool interruptible = true;
  bool sweeps_back = false;  // See `Product::right_to_left`.
};

// What a model's `packed` points to. Each instruction set derives its own.
struct PackedModel {
  Isa isa;
};

}  // namespace fastrnn
