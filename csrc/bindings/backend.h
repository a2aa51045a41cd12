// The class through which Python reaches the core, on either device. It has no rules of its own.
// python/fastrnn/_native.pyi describes its methods.
#pragma once

#include "bindings/classes.h"
#include "bindings/python_host.h"
#include "bindings/reader.h"
#include "core/passes.h"

namespace fastrnn {

inline py::list list_of(const States& states) {
  const py::list list(states.size());
  for (std::size_t i = 0; i < states.size(); ++i) list[i] = object_of(states[i]);
  return list;
}

// A tuple for each layer, as in its record.
inline py::list list_of(const Network& network, const std::vector<WeightArrays>& layers) {
  const py::list list(layers.size());
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const py::tuple arrays(weights_of(network.layers()[i].cell));
    for (std::size_t k = 0; k < arrays.size(); ++k) arrays[k] = object_of(layers[i][k]);
    list[i] = arrays;
  }
  return list;
}

template <class Device, class DeviceHost>
struct Backend {
  using Job = typename Device::Job;

  // A model that this device has made. Python holds it in a capsule.
  struct OwnModel {
    std::shared_ptr<const Model> model;
    py::object memory;  // The library's array that it lies in, if any.
  };

  Backend(const Device& device, py::object arrays)
      : device(device), library(std::move(arrays), Device::reads, Device::reads_weight) {}

  // `arguments` comes with its options set.
  py::tuple forward(py::handle tuple, Arguments&& arguments, py::handle y = Py_None) const {
    Reader reader(library);
    if (arguments.stacked || arguments.one_step) reader.ignore_autograd();
    if (!y.is_none()) arguments.y = reader.writable(y, Role::values, "y");
    const auto model = read_model(reader, reader.arguments(tuple, arguments));
    DeviceHost host(library);
    auto [outputs, job] = fastrnn::forward(device, *model, arguments, host);
    return py::make_tuple(object_of(outputs.y), object_of(outputs.last), list_of(outputs.states),
                          arguments.save ? wrap(std::move(job)) : py::none());
  }

  py::tuple backward(py::handle tape, py::handle weights, py::handle dy, py::handle dstates,
                     py::handle wanted) const {
    const Job* const job = unwrap<Job>(tape);
    require(job, "tape");
    Reader reader(library);
    const auto model = read_model(reader, weights);
    DeviceHost host(library);
    const Gradients gradients =
        fastrnn::backward(device, *job, *model, reader.array(dy, Role::values, {"dy"}),
                          reader.states(dstates, "dstate"), reader.wanted(wanted), host);
    return py::make_tuple(object_of(gradients.x), list_of(gradients.states),
                          list_of(model->network, gradients.weights));
  }

  py::object snapshot(py::handle records) const { return copy(&Device::snapshot, records); }
  py::object prepare(py::handle records) const { return copy(&Device::prepare, records); }

  py::list unprepare(py::handle prepared) const {
    Reader reader(library);
    const auto model = read_model(reader, prepared);
    DeviceHost host(library);
    const std::vector<WeightArrays> weights = allocate_weights(*model, host);
    device.unprepare(*model, weights, host);
    return list_of(model->network, weights);
  }

  void check_layers(py::handle records) const {
    Reader(library, /*shapes_only=*/true).model(records);
  }

  py::object check(py::handle tuple, bool batch_first) const {
    Reader reader(library, /*shapes_only=*/true);
    Arguments arguments{.batch_first = batch_first};
    const auto model = read_model(reader, reader.arguments(tuple, arguments));
    return wrap(Problem(*model, arguments));
  }

  void check_gradients(py::handle checked, py::handle dy, py::handle dlast,
                       py::handle dstates) const {
    const Problem* const problem = unwrap<Job>(checked) ?: unwrap<Problem>(checked);
    require(problem, "tape");
    Reader reader(library, /*shapes_only=*/true);
    problem->check_gradients(reader.array(dy, Role::values, {"dy"}),
                             reader.array(dlast, Role::state, {"dlast"}),
                             reader.states(dstates, "dstate"));
  }

  // From records, from a capsule, or from an object whose `model` is one.
  std::shared_ptr<const Model> read_model(Reader& reader, py::handle weights) const {
    const bool is_records = PyList_Check(weights.ptr());
    const py::object holder = is_records || PyCapsule_CheckExact(weights.ptr())
                                  ? py::reinterpret_borrow<py::object>(weights)
                                  : py::getattr(weights, "model", weights);
    const OwnModel* const own = unwrap<OwnModel>(holder);
    if (!own) return std::make_shared<Model>(reader.model(weights));
    if (own->model->type == library.type) return own->model;
    // The same weights, for results that are not rounded to their half type.
    require(library.on_host() && sum_type(own->model->type) == library.type, "weights");
    const auto widened = std::make_shared<Model>(*own->model);
    widened->type = library.type;
    return widened;
  }

  Device device;
  Library library;

 private:
  template <class Method>
  py::object copy(Method method, py::handle records) const {
    Reader reader(library);
    DeviceHost host(library);
    std::shared_ptr<const Model> model = (device.*method)(reader.model(records), host);
    return wrap(
        OwnModel{std::move(model), host.results().empty() ? py::none() : host.results()[0]});
  }
};

// A refusal becomes a ValueError whose `fault` says which array it is about.
inline void translate_refusal(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Refusal& refusal) {
    const py::object error = py::handle(PyExc_ValueError)(refusal.what());
    error.attr("fault") = py::make_tuple(refusal.name.argument, refusal.name.index);
    py::set_error(PyExc_ValueError, error);
  }
}

template <class Device, class DeviceHost>
auto bind_backend(py::module_& module) {
  using Self = Backend<Device, DeviceHost>;
  // `self` comes by reference, which unlike a pointer cannot be None.
  const auto method = []<class Result, class... Given>(Result (Self::*function)(Given...) const) {
    return [function](const Self& self, Given... given) { return (self.*function)(given...); };
  };
  py::register_local_exception_translator(translate_refusal);
  return bind_class<Self>(module, "Backend")
      .def(py::init<const Device&, py::object>())
      .def_property_readonly("arrays", [](const Self& self) { return self.library.arrays; })
      .def("forward",
           [](const Self& self, py::handle tuple, bool batch_first, bool sequences, bool save) {
             return self.forward(
                 tuple, {.batch_first = batch_first, .sequences = sequences, .save = save});
           })
      .def("forward_stacked",
           [](const Self& self, py::handle tuple, bool batch_first, bool save) {
             return self.forward(tuple,
                                 {.batch_first = batch_first, .stacked = true, .save = save});
           })
      .def("forward_step",
           [](const Self& self, py::handle tuple, bool save) {
             return self.forward(tuple, {.one_step = true, .sequences = false, .save = save});
           })
      .def("forward_into", [](const Self& self, py::handle tuple,
                              py::handle y) { return self.forward(tuple, {}, y); })
      .def("backward", method(&Self::backward))
      .def("snapshot", method(&Self::snapshot))
      .def("prepare", method(&Self::prepare))
      .def("unprepare", method(&Self::unprepare))
      .def("check", method(&Self::check))
      .def("check_layers", method(&Self::check_layers))
      .def("check_gradients", method(&Self::check_gradients));
}

}  // namespace fastrnn
