#include "device.h"

#include <limits>

namespace fastrnn::cuda {
namespace {

// Kernels count in 32 bits, and look a few steps ahead.
constexpr Index kLargestAxis = std::numeric_limits<int>::max() - 16;

void check_sizes(const Problem& problem) {
  if (std::max({problem.steps, problem.sequences, problem.rows}) > kLargestAxis)
    throw Refusal({"x"}, " has " + std::to_string(problem.steps) + " steps of " +
                             std::to_string(problem.sequences) +
                             " sequences; on a GPU, T * B must be below 2^31");
  for (const Layer& layer : problem.network.layers()) {
    if (std::max({8 * kMostKept * layer.units, 16 * layer.outputs, layer.inputs}) > kLargestAxis)
      throw Refusal({"layers"}, " have " + std::to_string(layer.inputs) + " inputs and " +
                                    std::to_string(layer.units) +
                                    " units, too wide for a GPU's kernels, which count in 32 bits");
  }
}

}  // namespace

bool Gpu::reads(const Array& array) {
  const Sizes dense = array.shape.dense_strides();
  for (int axis = 0; axis < dense.rank(); ++axis) {
    if (array.shape[axis] > 1 && array.strides[axis] != dense[axis]) return false;
  }
  return true;
}

Job Gpu::plan(const Model& model, const Arguments& arguments) const {
  Job job(model, arguments);
  check_sizes(job);
  const Steps steps = arguments.steps(job);
  job.has_flags = steps.mask || steps.reset;
  job.has_extents = job.has_flags || steps.lengths || job.packed;
  job.seed_on_device = bool(arguments.seed);
  job.hardware = hardware;
  job.launches =
      plan_launches(job.network, job.steps, job.sequences, job.type, job.save, hardware, overrides);
  return job;
}

std::shared_ptr<const Model> Gpu::snapshot(Model model, Host& host) const {
  const auto copy = std::make_shared<Model>(model);
  Index size = 0, used = 0;
  const auto allocate = [&](Index bytes) {
    copy->memory = host.allocate_lasting(size = bytes);
    return static_cast<char*>(copy->memory.get());
  };
  Arena::place(allocate, [&](Arena& arena) { copy->lay_out(arena); });
  std::vector<WeightArrays> arrays;
  for (const GivenLayer& layer : copy->layers) {
    for (const Array& array : arrays.emplace_back(layer.weights))
      used += array ? array.shape.count() : 0;
  }
  // Snapshots are compared whole, so any gaps between the arrays must be alike too.
  const DeviceScope scope(host.device());
  const Stream stream = host.stream();
  if (used * bytes_of(model.type) < size)
    host.launch([&] { fill(copy->memory.get(), 0, size, stream); });
  unprepare(model, arrays, host);
  return copy;
}

void Gpu::unprepare(const Model& model, const std::vector<WeightArrays>& into, Host& host) const {
  const DeviceScope scope(host.device());
  with_type(model.type, [&]<class S>(S) { Engine<S>::copy_weights(model, into, host); });
}

}  // namespace fastrnn::cuda
