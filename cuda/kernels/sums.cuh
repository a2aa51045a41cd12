// The last additions of the weights' gradients, many to a launch. Their order is fixed, so results
// repeat.
#pragma once

#include "kernels/schedule.cuh"
#include "kernels/tasks.cuh"

namespace fastrnn::cuda {

// Of the rows of a matrix: the pieces of a product, or each sequence's share of a bias's gradient.
template <class S>
struct Total {
  S* result;
  const void* rows;
  bool rows_are_double;  // Otherwise float.
  int row_count;
  Index columns, stride;
  int threads_per_column;  // A power of two.

  template <class T>
  FASTRNN_DEVICE double sum(Index column, int first_row) const {
    double sum = 0;
    for (Index row = first_row; row < row_count; row += threads_per_column)
      sum += static_cast<const T*>(rows)[row * stride + column];
    return sum;
  }
};

template <class S>
using Totals = Tasks<Total<S>, 48>;

using PartialTotals = double[kPlainThreads];

template <class S>
FASTRNN_KERNEL(kPlainThreads)
total_rows(FASTRNN_ARGUMENT Totals<S> all) {
  const auto [total, block] = all.share_of(block_index());
  const int block_columns = kPlainThreads / total.threads_per_column;
  const Index column = Index{block} * block_columns + thread_index() % block_columns;
  const int first_row = thread_index() / block_columns;
  PartialTotals& partial = shared_memory<PartialTotals>();
  if (column < total.columns) {
    partial[thread_index()] = total.rows_are_double ? total.template sum<double>(column, first_row)
                                                    : total.template sum<float>(column, first_row);
  }
  sync_block();
  if (column >= total.columns || first_row > 0) return;
  double sum = 0;
  for (int i = thread_index(); i < kPlainThreads; i += block_columns) sum += partial[i];
  total.result[column] = narrow<S>(static_cast<Sum<S>>(sum));
}

}  // namespace fastrnn::cuda
