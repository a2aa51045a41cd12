// What the core asks of the front end that calls it.
#pragma once

#include <functional>

#include "core/array.h"
#include "runtime/threads.h"

namespace fastrnn {

class Host {
 public:
  // An uninitialised, contiguous result on the call's device.
  virtual Array allocate(Type type, const Sizes& shape) = 0;

  // The same, with the shape of `like`, and column-major if that is.
  virtual Array allocate_like(Type type, const Array& like) { return allocate(type, like.shape); }

  // Runs work that may take long, and that allocates nothing through this object.
  virtual void run_long(const std::function<void(const Interrupted&)>& work) = 0;

 protected:
  ~Host() = default;
};

}  // namespace fastrnn
