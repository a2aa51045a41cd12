// Reads the structure of the `Arguments` tuple of python/fastrnn/_call.py. Reading the arrays in it
// is left to each device's bindings.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>
#include <string>

#include "network.h"

namespace fastrnn {

namespace py = pybind11;

// These checks keep the kernels inside the arrays, whatever is passed. Explaining a refusal to the
// user is the Python layer's job.
inline void require(bool condition, const char* name) {
  if (!condition)
    throw py::value_error(std::string(name) + " has an unexpected type, shape or value");
}

constexpr Index kAnySize = -1;

// A list or tuple. Lists are frozen, so that their arrays stay alive while the GIL is released.
class Items {
 public:
  Items(py::handle object, Index size, const char* name) {
    require(PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()), name);
    items_ = py::tuple(py::reinterpret_borrow<py::object>(object));
    require(size == kAnySize || size == this->size(), name);
  }

  Index size() const { return PyTuple_GET_SIZE(items_.ptr()); }
  py::handle operator[](Index index) const { return PyTuple_GET_ITEM(items_.ptr(), index); }

 private:
  py::object items_;
};

// One state for each layer, or None for all of them.
class States {
 public:
  States(py::handle object, Index layers) {
    if (!object.is_none()) items_.emplace(object, layers, "state");
  }

  py::handle operator[](Index layer) const { return items_ ? (*items_)[layer] : Py_None; }

 private:
  std::optional<Items> items_;
};

struct LayerObjects {
  py::handle w_ih, w_hh, b_ih, b_hh, state;
};

class Arguments {
 public:
  explicit Arguments(py::handle tuple)
      : items_(tuple, 6, "arguments"),
        records_(items_[1], kAnySize, "layers"),
        states_(items_[2], records_.size()) {}

  py::handle x() const { return items_[0]; }
  py::handle lengths() const { return items_[3]; }
  py::handle mask() const { return items_[4]; }
  py::handle reset() const { return items_[5]; }

  // `rows_of(w_hh)` tells a layer's units, and `read_layer(layer, objects)` takes its arrays.
  template <class RowsOf, class ReadLayer>
  Network read_network(Index inputs, RowsOf rows_of, ReadLayer read_layer) const {
    enum Field {
      kInputWeights,
      kRecurrentWeights,
      kInputBias,
      kRecurrentBias,
      kActivation,
      kReverse,
      kPlace,
      kFields
    };
    require(records_.size() > 0 && inputs > 0, "layers");
    Network network(inputs, records_.size());
    auto place = Network::Place::alone;
    for (Index i = 0; i < records_.size(); ++i) {
      require(PyTuple_CheckExact(records_[i].ptr()), "layers");
      const Items record(records_[i], kFields, "layers");
      const Index units = rows_of(record[kRecurrentWeights]);
      require(units > 0 && !record[kInputWeights].is_none(), "w_ih");
      place = read_place(record[kPlace], place);
      const bool reverse = place == Network::Place::second_half || is_true(record[kReverse]);
      read_layer(network.add(units, read_activation(record[kActivation]), reverse,
                             !states_[i].is_none(), place),
                 LayerObjects{record[kInputWeights], record[kRecurrentWeights], record[kInputBias],
                              record[kRecurrentBias], states_[i]});
    }
    return network;
  }

 private:
  static bool is_true(py::handle flag) {
    require(PyBool_Check(flag.ptr()), "reverse");
    return flag.ptr() == Py_True;
  }

  static Network::Place read_place(py::handle number, Network::Place previous) {
    int overflow;
    require(PyLong_CheckExact(number.ptr()), "place");
    const auto place =
        static_cast<Network::Place>(PyLong_AsLongAndOverflow(number.ptr(), &overflow));
    const bool owed = previous == Network::Place::first_half;
    require(owed ? place == Network::Place::second_half
                 : place == Network::Place::alone || place == Network::Place::first_half,
            "place");
    return place;
  }

  static Activation read_activation(py::handle name) {
    const auto is = [&](const char* text) {
      return PyUnicode_CompareWithASCIIString(name.ptr(), text) == 0;
    };
    require(PyUnicode_Check(name.ptr()), "activation");
    if (is("tanh")) return Activation::tanh;
    if (is("relu")) return Activation::relu;
    if (is("sigmoid")) return Activation::sigmoid;
    require(is("identity"), "activation");
    return Activation::identity;
  }

  Items items_, records_;
  States states_;
};

}  // namespace fastrnn
