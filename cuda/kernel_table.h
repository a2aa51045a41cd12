// The persistent kernels that are compiled.
#pragma once

#include "cells/cells.h"
#include "types.h"

namespace fastrnn::cuda {

constexpr int kWarp = 32;

// What a kernel is compiled for. Elman's activation is a value at run time. The last two have a
// second product in each step, and no persistent kernel.
enum class Form { elman, gru, lstm, gru_reset_before, projected_lstm };

// Calls `body` with the form as a constant.
template <class Body>
constexpr auto with_form(Form form, Body body) {
  switch (form) {
    case Form::elman:
      return body(std::integral_constant<Form, Form::elman>{});
    case Form::gru:
      return body(std::integral_constant<Form, Form::gru>{});
    case Form::lstm:
      return body(std::integral_constant<Form, Form::lstm>{});
    case Form::gru_reset_before:
      return body(std::integral_constant<Form, Form::gru_reset_before>{});
    case Form::projected_lstm:
      break;
  }
  return body(std::integral_constant<Form, Form::projected_lstm>{});
}

template <class Math, Form kForm>
using EquationsOf =
    std::conditional_t<kForm == Form::elman, Elman<Math, Kind::tanh>,
                       std::conditional_t<kForm == Form::lstm || kForm == Form::projected_lstm,
                                          Lstm<Math>, Gru<Math, kForm == Form::gru>>>;

struct NoMath {
  using Value = float;
};

constexpr CellShape cell_of(Form form) {
  return with_form(form, [](auto own) { return EquationsOf<NoMath, own.value>::kShape; });
}

// Every kernel has `general` and `backward`, and those with a short step have the others too. A
// plain pass saves nothing, has no mask, reset or recurrent dropout, and its Elman cell is tanh. A
// fused one multiplies x by w_ih itself.
enum class Pass { plain, plain_fused, general, general_fused, backward };

constexpr int kMostFusedInputs = 4;
constexpr int kWeightRun = 4;  // The most adjacent weights that a thread loads at once.

// The first two keep w_hh on the chip for the whole sequence.
enum class Family {
  scalar,    // Multiply-adds, for one sequence: the shortest step.
  tensor,    // Tensor cores, for tiles of sequences that take turns.
  stepwise,  // A library product for each step: any size and type.
};

constexpr int kTileSequences = 8, kMostTiles = 8;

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
  int width;   // The most units it holds.
  int blocks;  // For each group of sequences.

  constexpr bool serves(Form form, int element_bytes) const {
    return (forms >> static_cast<int>(form) & 1) && (types & element_bytes);
  }
};

constexpr Kernel kKernels[] = {
    {kElman, kNarrow, Family::scalar, Link::block, 32, 1},
    {kElman, kNarrow, Family::scalar, Link::block, 64, 1},
    {kElman, kNarrow, Family::scalar, Link::block, 128, 1},
    {kElman, kNarrow, Family::scalar, Link::cluster, 256, 4},
    {kElman, kNarrow, Family::scalar, Link::cluster, 512, 8},
    {kElman, kDouble, Family::scalar, Link::block, 32, 1},
    {kElman, kDouble, Family::scalar, Link::block, 128, 1},
    {kElman, kNarrow, Family::tensor, Link::block, 128, 1},
    {kElman, kHalves, Family::tensor, Link::block, 256, 1},
    {kElman, kSingle, Family::tensor, Link::cluster, 256, 2},
    {kElman, kSingle, Family::tensor, Link::l2, 256, 2},
    {kElman, kNarrow, Family::tensor, Link::l2, 256, 8},
    {kElman, kNarrow, Family::tensor, Link::cluster, 512, 8},
    {kElman, kNarrow, Family::tensor, Link::l2, 512, 16},
    {kElman, kHalves, Family::tensor, Link::cluster, 1024, 16},
    {kElman, kHalves, Family::tensor, Link::l2, 1024, 16},
    {kElman, kNarrow, Family::tensor, Link::l2, 1024, 32},

    {kGated, kNarrow, Family::scalar, Link::block, 32, 1},
    {kGated, kNarrow, Family::scalar, Link::block, 64, 1},
    {kGated, kNarrow, Family::scalar, Link::block, 128, 1},
    {kLstm, kNarrow, Family::scalar, Link::cluster, 128, 2},
    {kGated, kNarrow, Family::scalar, Link::cluster, 256, 8},
    {kGated, kNarrow, Family::scalar, Link::cluster, 512, 16},
    {kGated, kDouble, Family::scalar, Link::block, 64, 1},
    {kGated, kNarrow, Family::tensor, Link::block, 64, 1},
    {kGated, kHalves, Family::tensor, Link::block, 128, 1},
    {kGated, kSingle, Family::tensor, Link::cluster, 128, 2},
    {kGated, kSingle, Family::tensor, Link::l2, 128, 4},
    {kGated, kSingle, Family::tensor, Link::cluster, 256, 8},
    {kGated, kSingle, Family::tensor, Link::l2, 256, 8},
    {kGated, kHalves, Family::tensor, Link::cluster, 256, 4},
    {kGated, kHalves, Family::tensor, Link::l2, 256, 4},
    {kGated, kHalves, Family::tensor, Link::cluster, 512, 16},
    {kGated, kNarrow, Family::tensor, Link::l2, 512, 16},
    {kGated, kSingle, Family::tensor, Link::l2, 512, 32},
    {kGated, kHalves, Family::tensor, Link::l2, 1024, 32},
    {kGated, kSingle, Family::tensor, Link::l2, 1024, 64},
};

}  // namespace fastrnn::cuda
