#include "cost_model.h"

#include <stdexcept>

namespace fastrnn::cuda {
namespace {

struct CompiledKernel {
  int architecture;
  Type type;
  Form form;
  Family family;
  Link link;
  int width, blocks, registers;
  StepCycles forward, backward;
};

constexpr CompiledKernel kCompiled[] = {
#include "step_costs.inc"
};

// An H100's, roughly.
constexpr double kLaunchCycles = 4000, kFenceCycles = 720, kL2BytesPerCycle = 25;
constexpr int kRegisters = 64 << 10, kIssuingThreads = 4 * kWarp;

// The code for sm_80 and later differs little from that for sm_90.
const CompiledKernel& compiled(const Kernel& kernel, const Shape& shape, const Device& device) {
  const int architecture = device.architecture < 80 ? 75 : 90;
  for (const CompiledKernel& row : kCompiled) {
    if (row.width == kernel.width && row.blocks == kernel.blocks && row.link == kernel.link &&
        row.family == kernel.family && row.form == shape.form && row.type == shape.type &&
        row.architecture == architecture)
      return row;
  }
  throw std::logic_error("cuda/step_costs.inc lacks a kernel; `make budget-table` writes it");
}

// Outside data centres, a tensor core takes about 16 cycles for a product, and not 6.
int slow_tensor_core_cycles(const Layout& layout, const Shape& shape) {
  const int products = layout.weight_quads * (shape.type == Type::float32 ? 4 : 1);
  return 10 * products * layout.threads / kIssuingThreads;
}

}  // namespace

KernelCost::KernelCost(const Kernel& kernel, const Layout& layout, const Shape& shape,
                       const Device& device)
    : layout_(layout), shape_(shape), places_(device.multiprocessors / kernel.blocks) {
  const CompiledKernel& code = compiled(kernel, shape, device);
  step_ = shape.backward ? code.backward : code.forward;
  if (kernel.family == Family::tensor && device.architecture >= 80 && !device.fast_tensor_cores)
    step_.latency += slow_tensor_core_cycles(layout, shape);
  if (kernel.link == Link::cluster)
    places_ = std::min<Index>(places_, device.clusters.at(kernel.blocks));
  const Index by_registers = kRegisters / (layout.threads * round_up(code.registers, 8));
  blocks_per_place_ = kernel.family == Family::tensor
                          ? 1
                          : std::min(by_registers, device.shared_bytes / layout.shared_bytes(1));
}

double KernelCost::cycles(Index groups, int tiles) const {
  const Index load = ceil_div(groups, std::max<Index>(places_ / shape_.directions, 1));
  const Index together = std::min(load, blocks_per_place_), waves = ceil_div(load, together);
  const double share = std::min(1.0 * layout_.threads / kIssuingThreads, 1.0);
  const double in_turn = tiles * step_.latency + (layout_.link == Link::l2 ? kFenceCycles : 0);
  const double step =
      std::max({1.0 * step_.latency + step_.link, in_turn, together * share * step_.busy});
  const double loading = layout_.weight_quads * layout_.threads * kQuadBytes / kL2BytesPerCycle;
  // A launch through L2 empties its mailboxes first, and loads its weights just once.
  if (layout_.link == Link::l2) return 2 * kLaunchCycles + loading + waves * shape_.steps * step;
  return kLaunchCycles + load * loading + waves * shape_.steps * step;
}

double stepwise_cycles(const Shape& shape, const Device& device) {
  const int element_bytes = bytes_of(shape.type);
  // What cuBLAS gets from a multiprocessor.
  const double multiply_adds = element_bytes == 2   ? (device.fast_tensor_cores ? 850 : 300)
                               : element_bytes == 4 ? (device.architecture < 80 ? 45 : 85)
                                                    : (device.fast_tensor_cores ? 40 : 2);
  const double weights = 1.0 * cell_of(shape.form).gates * shape.units * shape.units;
  const double per_weight =
      std::max(shape.sequences / multiply_adds, element_bytes / kL2BytesPerCycle);
  return shape.directions * (shape.steps + 0.5) *
         (2.5 * kLaunchCycles + weights * per_weight / device.multiprocessors);
}

}  // namespace fastrnn::cuda
