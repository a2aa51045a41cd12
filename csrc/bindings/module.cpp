// The extension module fastrnn._native. Its signatures are in python/fastrnn/_native.pyi.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/calls.h"

namespace fastrnn {
namespace {

constexpr int kMostThreads = 4096;

Settings make_settings(std::optional<Isa> isa, std::optional<Index> l2_bytes, std::optional<int> teams,
                       std::optional<int> members, std::optional<Index> group_size,
                       std::optional<Index> block_rows, std::optional<bool> pack) {
  const Isa widest = supported_isas().back();
  require(isa.value_or(widest) >= Isa::baseline && isa.value_or(widest) <= widest, "isa");
  require(teams.value_or(1) > 0 && members.value_or(1) > 0 &&
              Index{teams.value_or(1)} * members.value_or(1) <= kMostThreads, "teams or members");
  require(group_size.value_or(1) > 0 && block_rows.value_or(1) > 0, "group_size or block_rows");
  return {widest, l2_bytes.value_or(l2_cache_bytes()), {isa, teams, members, group_size, block_rows, pack}};
}

void bind_plan(py::module_& module) {
  py::enum_<Isa>(module, "Isa").value("baseline", Isa::baseline).value("avx2", Isa::avx2).value("avx512", Isa::avx512);
  module.def("supported_isas", supported_isas);

  const auto unset = [](const char* name) { return py::arg(name) = py::none(); };
  py::class_<Settings>(module, "Settings")
      .def(py::init(&make_settings), py::kw_only(), unset("isa"), unset("l2_bytes"), unset("teams"),
           unset("members"), unset("group_size"), unset("block_rows"), unset("pack"))
      .def_property_readonly("isa", &Settings::allowed_isa);

  py::class_<Plan>(module, "Plan")
      .def_readonly("isa", &Plan::isa)
      .def_readonly("teams", &Plan::teams)
      .def_readonly("members", &Plan::members)
      .def_readonly("group_size", &Plan::group_size)
      .def_readonly("forward_rows", &Plan::forward_rows)
      .def_readonly("backward_rows", &Plan::backward_rows)
      .def_property_readonly("packed", [](const Plan& plan) {
        std::vector<std::pair<bool, bool>> packed;
        for (const Packing& packing : plan.packing) packed.emplace_back(packing.w_ih, packing.w_hh);
        return packed;
      });
}

void bind_calls(py::module_& module) {
  py::class_<Saved>(module, "Saved");
  module.def("forward", [](py::handle x, const py::tuple& layers, const py::tuple& states, py::handle lengths,
                           py::handle mask, py::handle reset, bool batch_first, bool sequences, bool save, const Settings& settings) {
    const auto typed = py::isinstance<py::array_t<float, 0>>(x) ? forward<float> : forward<double>;
    return typed(x, layers, states, lengths, mask, reset, batch_first, sequences, save, settings);
  });
  module.def("backward", [](const Saved& saved, py::handle dy, const py::tuple& dstates, bool input_grad) {
    return (saved.is_double ? backward<double> : backward<float>)(saved, dy, dstates, input_grad);
  });
  module.def("plan", [](py::handle x, const py::tuple& layers, const py::tuple& states, py::handle lengths,
                           py::handle mask, py::handle reset, bool save, int threads, const Settings& settings) {
    require(threads > 0 && threads <= kMostThreads, "threads");
    const auto typed = py::isinstance<py::array_t<float, 0>>(x) ? plan_only<float> : plan_only<double>;
    return typed(x, layers, states, lengths, mask, reset, save, threads, settings);
  });
}

void bind_limits(py::module_& module) {
  module.def("peak_flops", [](const Settings& settings) { return engine<float>(settings.allowed_isa()).peak_flops(thread_limit()); });
  module.def("cache_rate", [](const Settings& settings, Index bytes) {
    require(bytes > 0, "bytes");
    return engine<float>(settings.allowed_isa()).cache_rate(thread_limit(), checked_size(bytes, 1));
  });
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  bind_plan(module);
  bind_calls(module);
  bind_limits(module);
  module.attr("MOST_THREADS") = kMostThreads;
  module.def("thread_limit", thread_limit);
  module.def("set_thread_limit", [](int threads) {
    require(threads >= 0 && threads <= kMostThreads, "threads");
    set_thread_limit(threads);
  });
}

}  // namespace fastrnn
