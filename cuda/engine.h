// The way into the GPU kernels. All arrays are contiguous.
#pragma once

#include <memory>
#include <vector>

#include "core/call.h"
#include "core/host.h"
#include "core/problem.h"
#include "runtime.h"

namespace fastrnn::cuda {

// The caller's array library also has the device and the stream. Its allocator orders the reuse of
// memory after the work that is queued there.
class Host : public fastrnn::Host {
 public:
  virtual int device() const = 0;
  virtual Stream stream() = 0;
  virtual std::shared_ptr<char> allocate_lasting(Index bytes) = 0;
  virtual char* blas_workspace(Index bytes) = 0;

  char* allocate_scratch(Index bytes) {
    return static_cast<char*>(allocate(Type::byte, {std::max<Index>(bytes, 1)}).data);
  }

  // Launches wait whenever the driver's queue is full, and the work ahead of them may need the GIL.
  template <class Launches>
  void launch(Launches launches) {
    run_long([&](const Interrupted&) { launches(); });
  }

 protected:
  ~Host() = default;
};

struct Job : Problem {
  using Problem::Problem;

  bool has_extents, has_flags;  // See kernels/schedule.cuh.
  bool seed_on_device;
  int device;
  Device hardware;
  std::vector<Launch> launches;
  std::shared_ptr<char> tape;
};

// engine.cu defines these, and is compiled once for each type.
template <class S>
struct Engine {
  static void forward(Job& job, const ForwardCall<S>& call, const Steps& steps, Host& host);
  static void backward(const Job& job, const BackwardCall<S>& call, Host& host);
  static void copy_weights(const Model& from, const std::vector<WeightArrays>& to, Host& host);
};

}  // namespace fastrnn::cuda
