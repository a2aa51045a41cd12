// The extension module fastrnn._native. Its signatures are in python/fastrnn/_native.pyi.
#include <pybind11/native_enum.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/backend.h"
#include "cpu/stream.h"

namespace fastrnn {
namespace {

constexpr int kMostThreads = 4096;

using CpuBackend = Backend<Cpu, CpuHost>;

Cpu make_settings(std::optional<Isa> isa, std::optional<Index> l2_bytes, std::optional<int> threads,
                  std::optional<int> teams, std::optional<int> members,
                  std::optional<Index> group_size, std::optional<Index> block_rows,
                  std::optional<bool> pack, std::optional<bool> prefetch,
                  std::optional<bool> pipeline) {
  const Isa widest = supported_isas().back();
  require(isa.value_or(widest) >= Isa::baseline && isa.value_or(widest) <= widest, "isa");
  require(threads.value_or(1) > 0 && threads.value_or(1) <= kMostThreads, "threads");
  require(teams.value_or(1) > 0 && members.value_or(1) > 0 &&
              Index{teams.value_or(1)} * members.value_or(1) <= kMostThreads,
          "teams or members");
  require(group_size.value_or(1) > 0 && block_rows.value_or(1) > 0, "group_size or block_rows");
  require(l2_bytes.value_or(1) > 0 && l2_bytes.value_or(1) <= Index{1} << 48, "l2_bytes");
  return {widest,
          l2_bytes.value_or(l2_cache_bytes()),
          {isa, threads, teams, members, group_size, block_rows, pack, prefetch, pipeline}};
}

void bind_plan(py::module_& module) {
  py::native_enum<Isa>(module, "Isa", "enum.Enum")
      .value("baseline", Isa::baseline)
      .value("avx2", Isa::avx2)
      .value("avx512", Isa::avx512)
      .finalize();
  py::native_enum<Precision>(module, "Precision", "enum.Enum")
      .value("exact", Precision::exact)
      .value("bfloat16", Precision::bfloat16)
      .value("int8", Precision::int8)
      .finalize();
  py::native_enum<Format>(module, "Format", "enum.Enum")
      .value("exact", Format::exact)
      .value("bfloat16", Format::bfloat16)
      .value("int8", Format::int8)
      .value("widened_int8", Format::widened_int8)
      .finalize();
  module.def("choose_format", choose_format);
  module.def("supported_isas", supported_isas);

  const auto unset = [](const char* name) { return py::arg(name) = py::none(); };
  bind_class<Cpu>(module, "Settings")
      .def(py::init(&make_settings), py::kw_only(), unset("isa"), unset("l2_bytes"),
           unset("threads"), unset("teams"), unset("members"), unset("group_size"),
           unset("block_rows"), unset("pack"), unset("prefetch"), unset("pipeline"))
      .def_property_readonly("isa", [](const Cpu& self) { return self.allowed_isa(); });

  bind_class<Plan>(module, "Plan")
      .def_readonly("isa", &Plan::isa)
      .def_readonly("format", &Plan::format)
      .def_readonly("teams", &Plan::teams)
      .def_readonly("members", &Plan::members)
      .def_readonly("pipeline", &Plan::pipeline)
      .def_readonly("group_size", &Plan::group_size)
      .def_readonly("block_rows", &Plan::block_rows)
      .def_readonly("prefetch", &Plan::prefetch)
      .def_property_readonly("packed", [](const Plan& plan) {
        std::vector<std::pair<bool, bool>> packed;
        for (const auto& [forward, _] : plan.packing)
          packed.emplace_back(forward.w_ih, forward.w_hh);
        return packed;
      });
}

void bind_cells(py::module_& module) {
  const py::dict cells;
  for (std::size_t kind = 0; kind < std::size(kKindNames); ++kind) {
    const CellShape cell = shape_of(Kind(kind));
    cells[kKindNames[kind]] =
        py::make_tuple(cell.gates, cell.states(),
                       std::vector<std::string>(kWeightNames, kWeightNames + weights_of(cell)));
  }
  module.attr("CELLS") = cells;
}

// Refuses a second caller. In Python, Ctrl-C could come between taking a lock and `try`.
class Guard {
 public:
  template <class Body>
  py::object operator()(Body body) {
    if (std::exchange(busy_, true))
      throw std::runtime_error(
          "this Stream is in the middle of another call; give each thread its own");
    const std::unique_ptr<bool, void (*)(bool*)> release(&busy_, [](bool* busy) { *busy = false; });
    return body();
  }

 private:
  bool busy_ = false;  // The GIL protects it.
};

// A stream, with the arrays that it reads and writes.
struct BoundStream {
  Library library;
  py::tuple state;
  Stream stream;
  Guard guard{};
};

template <auto method>
py::object advance(BoundStream& self, py::handle x) {
  return self.guard([&] {
    Reader reader(self.library);
    CpuHost host(self.library);
    return object_of((self.stream.*method)(reader.array(x, Role::values, {"x"}), host));
  });
}

void bind_calls(py::module_& module) {
  bind_backend<Cpu, CpuHost>(module)
      .def_property_readonly("precision",
                             [](const CpuBackend& self) { return self.device.precision; })
      .def("in_precision",
           [](CpuBackend self, Precision precision) {
             require(precision == Precision::exact || self.library.type != Type::float64,
                     "precision");
             self.device.precision = precision;
             return self;
           })
      .def("plan",
           [](const CpuBackend& self, py::handle tuple, bool save, int threads) {
             require(threads > 0 && threads <= kMostThreads, "threads");
             Reader reader(self.library);
             Arguments arguments{.save = save};
             const auto model = self.read_model(reader, reader.arguments(tuple, arguments));
             Cpu device = self.device;
             device.overrides.threads = threads;
             return device.plan(*model, arguments).plan;
           })
      .def("defer",
           [](const CpuBackend& self, py::handle weights, py::handle wanted) {
             Reader reader(self.library);
             CpuHost host(self.library);
             auto deferred =
                 self.device.defer(*self.read_model(reader, weights), reader.wanted(wanted), host);
             return wrap(OwnDeferred{std::move(deferred), host.results()});
           })
      .def("finish",
           [](const CpuBackend& self, py::handle deferred) {
             const OwnDeferred* const own = unwrap<OwnDeferred>(deferred);
             require(own, "deferred");
             CpuHost host(self.library);
             static_cast<DeferredRows&>(*own->deferred).finish(host);
             return list_of(own->deferred->network, own->deferred->results);
           })
      .def("stream", [](const CpuBackend& self, py::handle prepared, py::tuple state) {
        require(unwrap<CpuBackend::OwnModel>(prepared), "weights");
        Reader reader(self.library);
        States states;
        for (const py::handle part : state)
          states.push_back(reader.writable(part, Role::state, "state"));
        return BoundStream{
            self.library, state, {self.device, self.read_model(reader, prepared), states}};
      });
  bind_class<Guard>(module, "Guard")
      .def(py::init())
      .def("__call__", [](Guard& self, py::handle body) { return self(body); });
  bind_class<BoundStream>(module, "Stream")
      .def_readonly("guard", &BoundStream::guard)
      .def("step", advance<&Stream::step>)
      .def("run", advance<&Stream::run>);
}

py::array empty_bytes(Index count) {
  require(count >= 0, "count");
  return new_array(Type::byte, {count}, checked_size(count, 1)).first;
}

void bind_limits(py::module_& module) {
  module.def("peak_flops", [](const Cpu& settings) {
    return kernels<float>(settings.allowed_isa()).peak_flops(usable_threads());
  });
  module.def("cache_rate", [](const Cpu& settings, Index bytes) {
    require(bytes > 0, "bytes");
    return kernels<float>(settings.allowed_isa())
        .cache_rate(usable_threads(), checked_size(bytes, 1));
  });
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  bind_cells(module);
  bind_plan(module);
  bind_calls(module);
  bind_limits(module);
  module.def("empty_bytes", empty_bytes);
  module.attr("MOST_THREADS") = kMostThreads;
  module.def("thread_limit", [] { return PyTorch::apply_thread_count(), thread_limit(); });
  module.def("usable_threads", [] { return PyTorch::apply_thread_count(), usable_threads(); });
  module.def("set_core_quota",
             [](int cores) { require(cores > 0, "cores"), set_core_quota(cores); });
  module.def("set_thread_limit", [](int threads) {
    require(threads >= 0 && threads <= kMostThreads, "threads");
    set_thread_limit(threads);
  });
}

}  // namespace fastrnn
