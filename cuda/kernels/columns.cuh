// A thread's place in an array over time. An access takes one instruction for its address and one
// for itself. It is predicated, since a branch would end the stretch that the compiler can reorder.
#pragma once

#include "kernels/schedule.cuh"

namespace fastrnn::cuda {

// Values as a load left them. To take one out of its register would be to wait for the load.
template <class T, int kCount>
struct Loaded {
  std::uint32_t words[(sizeof(T) * kCount + 3) / 4];

  FASTRNN_DEVICE Sum<T> operator[](int j) const {
    if constexpr (sizeof(T) == 2) {
      return widen(T{static_cast<std::uint16_t>(words[j / 2] >> j % 2 * 16)});
    } else {
      T value;
      memcpy(&value, words + j * sizeof(T) / 4, sizeof(T));
      return value;
    }
  }

  // Unless it is settled, the assembler may copy the next load's result, and wait for that at once.
  FASTRNN_DEVICE Sum<T> take(int j) const {
    return std::is_same_v<T, Sum<T>> ? settled((*this)[j]) : pinned((*this)[j]);
  }
};

// Where to access, and whether at all.
struct Access {
  bool wanted;
  Row row;
};

// A row of the array holds one or more runs of elements, such as one for each gate. The thread has
// `kCount` elements of each run, from `index` on. They must be aligned to their joint size.
template <class T, int kCount>
class Column {
  using Element = std::remove_const_t<T>;

 public:
  // Nothing is accessed unless `index` is within `run`.
  FASTRNN_DEVICE Column(T* array, int index, int run, int row_width)
      : first_(pinned(reinterpret_cast<std::uint64_t>(array) + index * sizeof(T))),
        row_bytes_(row_width * unsigned{sizeof(T)}),
        run_(run),
        exists_(index < run) {}

  FASTRNN_DEVICE void load(Access access, int run, Loaded<Element, kCount>& to) const {
    load_if<kBytes>(access.wanted && exists_, to.words, address(access.row, run));
  }

  // Stores one member of each of `values`.
  template <class Values, class Member>
  FASTRNN_DEVICE void store(Access access, int run, const Values (&values)[kCount],
                            Member member) const {
    T elements[kCount];
    FASTRNN_UNROLL
    for (int j = 0; j < kCount; ++j) elements[j] = narrow<T>(member(values[j]));
    Loaded<T, kCount> bits{};
    memcpy(bits.words, elements, kBytes);
    store_if<kBytes>(access.wanted && exists_, address(access.row, run), bits.words);
  }

 private:
  static constexpr int kBytes = kCount * sizeof(T);

  FASTRNN_DEVICE std::uint64_t address(Row row, int run) const {
    const std::uint64_t in_row = multiply_add(row, row_bytes_, first_);
    return run == 0 ? in_row : multiply_add(run_, run * sizeof(T), in_row);
  }

  std::uint64_t first_;
  std::uint32_t row_bytes_;
  int run_;
  bool exists_;
};

}  // namespace fastrnn::cuda
