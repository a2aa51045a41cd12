// The persistent kernels that are compiled, and what the planner knows of each.
#pragma once

#include "types.h"

namespace fastrnn::cuda {

// What a kernel is compiled for. Elman's activation is a value at run time. The last two have a
// second product in each step, and no persistent kernel.
enum class Form { elman, gru, lstm, gru_reset_before, projected_lstm };

// Calls `body` with the form as a constant.
template <class Body>
void with_form(Form form, Body body) {
  if (form == Form::elman) body(std::integral_constant<Form, Form::elman>{});
  if (form == Form::gru) body(std::integral_constant<Form, Form::gru>{});
  if (form == Form::lstm) body(std::integral_constant<Form, Form::lstm>{});
  if (form == Form::gru_reset_before) body(std::integral_constant<Form, Form::gru_reset_before>{});
  if (form == Form::projected_lstm) body(std::integral_constant<Form, Form::projected_lstm>{});
}

// The first two keep w_hh on the chip for the whole sequence.
enum class Family {
  scalar,    // Multiply-adds, for one sequence at a time: the shortest step.
  tensor,    // Tensor cores, for eight sequences at a time.
  stepwise,  // A library product for each step: any size and type.
};

// How the blocks that share a recurrence show each other their units.
enum class Link { block, cluster, l2 };

// Sets of forms, and of the sizes of a weight in bytes.
enum Forms { kElman = 1, kGru = 2, kLstm = 4, kGated = kGru | kLstm };
enum Types { kHalves = 2, kSingle = 4, kDouble = 8, kNarrow = kHalves | kSingle };

struct Kernel {
  Forms forms;
  Types types;
  Family family;
  Link link;
  int width;             // The most units it holds.
  int blocks;            // For each group of sequences.
  int shared_kilobytes;  // At most. Every GPU from sm_75 on has 64.
  double step_microseconds;
  double blocks_per_multiprocessor;  // How many can share one before they slow each other down.

  constexpr int sequences() const { return family == Family::tensor ? 8 : 1; }
  constexpr Index shared_bytes() const { return Index{shared_kilobytes} << 10; }
  constexpr bool serves(Form form, int element_bytes) const {
    return (forms >> static_cast<int>(form) & 1) && (types & element_bytes);
  }
};

// The times are estimates for an H100: Elman's from prototypes of these kernels, and the others
// scaled from those by their instructions and traffic. Only their ratios matter.
constexpr Kernel kKernels[] = {
    {kElman, kNarrow, Family::scalar, Link::block, 32, 1, 64, 0.11, 8},
    {kElman, kNarrow, Family::scalar, Link::block, 64, 1, 64, 0.14, 4},
    {kElman, kNarrow, Family::scalar, Link::block, 128, 1, 64, 0.19, 1.5},
    {kElman, kNarrow, Family::scalar, Link::cluster, 256, 4, 64, 0.33, 1.5},
    {kElman, kNarrow, Family::scalar, Link::cluster, 512, 8, 64, 0.52, 0.9},
    {kElman, kDouble, Family::scalar, Link::block, 32, 1, 64, 0.3, 4},
    {kElman, kDouble, Family::scalar, Link::block, 128, 1, 64, 0.5, 1},
    {kElman, kNarrow, Family::tensor, Link::block, 128, 1, 64, 0.62, 1},
    {kElman, kNarrow, Family::tensor, Link::cluster, 256, 2, 64, 1.1, 1},
    {kElman, kNarrow, Family::tensor, Link::l2, 256, 2, 64, 1.7, 1},
    {kElman, kNarrow, Family::tensor, Link::cluster, 512, 8, 64, 1.3, 0.9},
    {kElman, kNarrow, Family::tensor, Link::l2, 512, 8, 64, 1.9, 1},
    {kElman, kHalves, Family::tensor, Link::cluster, 1024, 16, 64, 1.4, 0.85},
    {kElman, kHalves, Family::tensor, Link::l2, 1024, 16, 64, 2.1, 1},
    {kElman, kSingle, Family::tensor, Link::l2, 1024, 32, 64, 2.5, 1},

    {kGated, kNarrow, Family::scalar, Link::block, 32, 1, 64, 0.25, 6},
    {kGated, kNarrow, Family::scalar, Link::block, 64, 1, 64, 0.28, 1.5},
    {kGru, kNarrow, Family::scalar, Link::block, 128, 1, 64, 0.45, 1},
    {kLstm, kNarrow, Family::scalar, Link::block, 128, 1, 99, 0.65, 1},
    {kLstm, kNarrow, Family::scalar, Link::cluster, 128, 2, 64, 0.5, 1},
    {kGated, kNarrow, Family::scalar, Link::cluster, 256, 8, 64, 0.6, 0.9},
    {kGated, kNarrow, Family::scalar, Link::cluster, 512, 16, 128, 1.1, 0.85},
    {kGated, kDouble, Family::scalar, Link::block, 64, 1, 64, 0.9, 1},
    {kGated, kNarrow, Family::tensor, Link::cluster, 128, 2, 64, 1.1, 1},
    {kGated, kSingle, Family::tensor, Link::cluster, 256, 8, 128, 1.5, 0.9},
    {kGated, kHalves, Family::tensor, Link::cluster, 256, 4, 64, 1.2, 0.95},
    {kGated, kSingle, Family::tensor, Link::l2, 256, 8, 64, 2.1, 1},
    {kGated, kHalves, Family::tensor, Link::l2, 256, 4, 64, 1.9, 1},
    {kGated, kHalves, Family::tensor, Link::cluster, 512, 16, 128, 1.6, 0.85},
    {kGated, kHalves, Family::tensor, Link::l2, 512, 16, 64, 2.2, 1},
    {kGated, kSingle, Family::tensor, Link::l2, 512, 32, 64, 2.6, 1},
    {kGru, kSingle, Family::tensor, Link::l2, 512, 16, 99, 2.7, 1},
    {kLstm, kSingle, Family::tensor, Link::l2, 512, 16, 163, 3, 1},
    {kGru, kHalves, Family::tensor, Link::l2, 1024, 32, 99, 2.7, 1},
    {kLstm, kHalves, Family::tensor, Link::l2, 1024, 32, 163, 3, 1},
    {kGru, kSingle, Family::tensor, Link::l2, 1024, 64, 99, 3.1, 1},
    {kLstm, kSingle, Family::tensor, Link::l2, 1024, 64, 163, 3.6, 1},
};

}  // namespace fastrnn::cuda
