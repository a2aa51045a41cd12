// Plain copies of a model's weights, which stay as they are whatever the caller does to its own.
#pragma once

#include <memory>

#include "core/host.h"
#include "core/model.h"

namespace fastrnn {

// Without `matrices`, only the biases are copied and the rest keep just their shapes.
std::shared_ptr<Model> copy_of(Model model, bool matrices, Host& host);

// If a snapshot with the same values is still in use, it is returned in place of another. So a loop
// of steps holds one copy of its weights.
std::shared_ptr<const Model> take_snapshot(Model model, Host& host);

}  // namespace fastrnn
