// Products by cuBLAS. It is loaded at run time, so that the copy that PyTorch or CuPy has loaded
// serves us too, and building needs none of its headers.
#pragma once

#include <mutex>
#include <string>

#include "runtime.h"

namespace fastrnn::cuda {

// A row-major matrix.
struct Operand {
  const void* data;
  Type type;
  Index rows, columns, stride;
  bool transposed = false;

  Operand transpose() const { return {data, type, rows, columns, stride, !transposed}; }
  Index height() const { return transposed ? columns : rows; }
  Index width() const { return transposed ? rows : columns; }
};

template <class S>
Operand operand(Matrix<const S> matrix, Index rows, Index columns) {
  return {matrix.data, kTypeOf<S>, rows, columns, matrix.stride};
}

template <class S>
Operand operand(const S* contiguous, Index rows, Index columns) {
  return operand<S>({contiguous, columns}, rows, columns);
}

class Blas {
 public:
  static void load(const std::string& path);
  static void set_up(int device);  // It allocates, which a graph cannot capture.

  // Makes c = a * b for a type that cuBLAS cannot multiply into float32.
  using IntoFloat32 = void (*)(float* c, const Operand& a, const Operand& b, Stream stream);

  // `device` must be current. With a workspace of ours, cuBLAS allocates nothing during a capture.
  // With none it is left alone, and no product may be asked for.
  Blas(int device, Stream stream, void* workspace, IntoFloat32 into_float32 = nullptr);

  // c = a * b, or c += a * b. Sums are never narrower than float32, and never use TF32.
  template <class C>
  void multiply(C* c, const Operand& a, const Operand& b, bool accumulate = false) const {
    if constexpr (std::is_same_v<C, float>) {
      if (into_float32_ && !accumulate) return into_float32_(c, a, b, stream_);
    }
    multiply(c, kTypeOf<C>, a, b, accumulate);
  }

  // c[i] = a[i]' * b[i], for `count` consecutive pieces of `a` and `b` of the sizes given.
  void multiply_pieces(float* c, const Operand& a, const Operand& b, int count) const;

 private:
  void multiply(void* c, Type type, const Operand& a, const Operand& b, bool accumulate) const;

  std::unique_lock<std::mutex> lock_;
  void* handle_ = nullptr;
  Stream stream_;
  IntoFloat32 into_float32_;
};

}  // namespace fastrnn::cuda
