// The extension module fastrnn._native_cuda.
#include <pybind11/native_enum.h>

#include "bindings/backend.h"
#include "bindings/gpu_host.h"
#include "blas.h"
#include "device.h"
#include "layouts.h"

namespace fastrnn::cuda {
namespace {

void bind_plan(py::module_& module) {
  py::native_enum<Form>(module, "Form", "enum.Enum")
      .value("elman", Form::elman)
      .value("gru", Form::gru)
      .value("lstm", Form::lstm)
      .value("gru_reset_before", Form::gru_reset_before)
      .value("lstm_projected", Form::projected_lstm)
      .finalize();
  py::native_enum<Type>(module, "Type", "enum.Enum")
      .value("float32", Type::float32)
      .value("float64", Type::float64)
      .value("float16", Type::float16)
      .value("bfloat16", Type::bfloat16)
      .finalize();
  py::native_enum<Family>(module, "Family", "enum.Enum")
      .value("scalar", Family::scalar)
      .value("tensor", Family::tensor)
      .value("stepwise", Family::stepwise)
      .finalize();
  py::native_enum<Link>(module, "Link", "enum.Enum")
      .value("block", Link::block)
      .value("cluster", Link::cluster)
      .value("l2", Link::l2)
      .finalize();
  bind_class<Device>(module, "Device")
      .def(py::init<int, Index, std::map<int, int>, bool, int, bool>(), py::arg("multiprocessors"),
           py::arg("shared_bytes"), py::arg("clusters"), py::arg("cooperative"),
           py::arg("architecture"), py::arg("fast_tensor_cores"))
      .def_readwrite("multiprocessors", &Device::multiprocessors)
      .def_readonly("clusters", &Device::clusters);
  bind_class<Gpu>(module, "Settings")
      .def(py::init([](Device device, std::optional<Family> family, std::optional<Link> link,
                       std::optional<int> kernel, std::optional<int> tiles) {
             return Gpu{device, {family, link, kernel, tiles}};
           }),
           py::arg("device"), py::arg("family") = py::none(), py::arg("link") = py::none(),
           py::arg("kernel") = py::none(), py::arg("tiles") = py::none());
  bind_class<Layout>(module, "Layout")
      .def("shared_bytes", [](const Layout& self, int tiles) { return self.shared_bytes(tiles); })
      .def_readonly("can_fuse", &Layout::can_fuse)
      .def_readonly("lanes", &Layout::lanes)
      .def_readonly("most_tiles", &Layout::most_tiles);
  bind_class<Kernel>(module, "Kernel")
      .def("layout",
           [](const Kernel& self, Form form, Type type, bool backward) {
             if (!self.serves(form, bytes_of(type)))
               throw py::value_error("the kernel does not serve this form and type");
             return layout_of(self, form, bytes_of(type), backward);
           })
      .def_readonly("family", &Kernel::family)
      .def_readonly("link", &Kernel::link)
      .def_readonly("width", &Kernel::width)
      .def_readonly("blocks", &Kernel::blocks);
  bind_class<Plan>(module, "Plan")
      .def_property_readonly("family", [](const Plan& self) { return self.family(); })
      .def_readonly("kernel", &Plan::kernel)
      .def_readonly("groups", &Plan::groups)
      .def_readonly("tiles", &Plan::tiles);
  module.attr("KERNELS") = std::vector<Kernel>(std::begin(kKernels), std::end(kKernels));
  module.def(
      "plan",
      [](const Gpu& settings, Form form, Index sequences, Index units, bool bidirectional,
         Type type, bool backward, Index steps) {
        return make_plan({form, type, backward, steps, sequences, units, units, 1 + bidirectional},
                         settings.hardware, settings.overrides);
      },
      py::arg("settings"), py::arg("form"), py::arg("sequences"), py::arg("units"),
      py::arg("bidirectional"), py::arg("type"), py::arg("backward") = false,
      py::arg("steps") = 100);
}

void bind_graphs(py::module_& module) {
  bind_class<Graph>(module, "Graph")
      .def_readonly("capture_id", &Graph::capture_id)
      .def_property_readonly("exists", [](const Graph& self) { return !self.life.expired(); });
  module.def("watch_graph", [](int device, std::uintptr_t stream) {
    return watch_graph(device, reinterpret_cast<Stream>(stream));
  });
}

}  // namespace

PYBIND11_MODULE(FASTRNN_MODULE, module) {
  bind_plan(module);
  bind_backend<Gpu, GpuHost>(module);
  module.def("memory_of", [](py::handle snapshot) {
    const auto* const own = unwrap<Backend<Gpu, GpuHost>::OwnModel>(snapshot);
    require(own, "snapshot");
    return own->memory;
  });
  bind_graphs(module);
  module.def("load_cublas", Blas::load);
  module.def("set_up_cublas", Blas::set_up);
  module.def("describe_device", describe_device);
  module.def("device_count", device_count);
  module.def("device_name", device_name);
}

}  // namespace fastrnn::cuda
