// Reads x and whatever says which of its steps count.
#pragma once

#include <pybind11/numpy.h>

#include <algorithm>
#include <limits>

#include "bindings/device_arrays.h"
#include "engine.h"

namespace fastrnn::cuda {

// Kernels count in 32 bits, and look a few steps ahead.
constexpr Index kLargestAxis = std::numeric_limits<int>::max() - 16;

using HostIntegers = py::array_t<std::int64_t, py::array::c_style>;

// The shape of an array over time, as it is given or, with `as_stored`, as it lies in memory.
inline Sizes shape_over_time(const Batch& batch, Index width, bool as_stored = false) {
  if (batch.packed) return {batch.rows, width};
  if (as_stored && batch.batch_first) return {batch.sequences, batch.steps, width};
  return {batch.steps, batch.sequences, width};
}

inline Batch read_packed_steps(Steps& steps, const Arguments& arguments, Index rows) {
  require(py::isinstance<HostIntegers>(arguments.batch_sizes()), "batch_sizes");
  const auto array = py::reinterpret_borrow<HostIntegers>(arguments.batch_sizes());
  require(array.ndim() == 1 && array.size() <= kLargestAxis, "batch_sizes");
  const BatchSizes sizes = arguments.checked({array.data(), array.size()}, rows);
  sizes.for_each_length([&](Index, Index length) { steps.host_lengths.push_back(length); });
  return {static_cast<int>(sizes.steps),
          static_cast<int>(sizes.sequences()),
          rows,
          false,
          true,
          true,
          false};
}

inline Batch read_padded_steps(Steps& steps, const Arguments& arguments, const DeviceArrays& arrays,
                               int longest, int sequences, bool batch_first) {
  if (py::isinstance<HostIntegers>(arguments.lengths())) {
    const auto lengths = py::reinterpret_borrow<HostIntegers>(arguments.lengths());
    const auto in_range = [&](std::int64_t length) { return length >= 0 && length <= longest; };
    require(lengths.size() == sequences &&
                std::all_of(lengths.data(), lengths.data() + sequences, in_range),
            "lengths");
    steps.host_lengths.assign(lengths.data(), lengths.data() + sequences);
  } else {
    steps.device_lengths = arrays.read<std::int64_t>(arguments.lengths(), {sequences}, "lengths");
  }
  steps.mask = arrays.read<std::uint8_t>(arguments.mask(), {sequences, longest}, "mask");
  steps.reset = arrays.read<std::uint8_t>(arguments.reset(), {sequences, longest}, "reset");
  const bool has_flags = steps.mask || steps.reset;
  const bool has_extents = has_flags || !steps.host_lengths.empty() || steps.device_lengths;
  return {longest,     sequences, Index{longest} * sequences, batch_first, false,
          has_extents, has_flags};
}

// `x` is the shape of x.
inline Batch read_steps(Steps& steps, const Arguments& arguments, const DeviceArrays& arrays,
                        const Sizes& x, bool batch_first) {
  const bool packed = !arguments.batch_sizes().is_none();
  require(x.size() == (packed ? 2 : 3), "x");
  if (x[0] > kLargestAxis || (!packed && x[1] > kLargestAxis / std::max<Index>(x[0], 1)))
    throw py::value_error("x has too many steps: on a GPU, T * B must be below 2^31");
  if (packed) return read_packed_steps(steps, arguments, x[0]);
  return read_padded_steps(steps, arguments, arrays, x[0], x[1], batch_first);
}

}  // namespace fastrnn::cuda
