// Reads the `Arguments` tuple of python/fastrnn/_call.py into a job and a call.
#pragma once

#include <cstdint>
#include <vector>

#include "bindings/arrays.h"

namespace fastrnn {

// The hardware as the planner is to see it. Threads are counted at each call.
struct Settings {
  Isa isa;
  Index l2_bytes;
  Overrides overrides;

  Isa allowed_isa() const { return overrides.isa.value_or(isa); }
};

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

  template <class T>
  Matrix<const T> read(Index layer, Index sequences, Index units) const {
    return items_ ? read_matrix<T>((*items_)[layer], sequences, units, "state") : Matrix<const T>{};
  }

 private:
  std::optional<Items> items_;
};

class Arguments {
 public:
  explicit Arguments(py::handle tuple)
      : items_(tuple, kArguments, "arguments"),
        records_(items_[kRecords], kAnySize, "layers"),
        states_(items_[kStates], records_.size()) {}

  bool is_single() const { return py::isinstance<py::array_t<float, 0>>(items_[kX]); }

  // Fills in the inputs of `call`.
  template <class T>
  Job read(ForwardCall<T>& call, int threads, const Settings& settings) const {
    const py::array x = checked_array<T>(items_[kX], {kAnySize, kAnySize, kAnySize}, "x");
    Job job{read_layers(call, x.shape(1), x.shape(2)),
            Schedule(read_batch(x.shape(0), x.shape(1))),
            {},
            {}};
    call.x = read_sequences<T>(x, job.schedule, x.shape(2), "x");
    job.plan = make_plan(job.network, job.schedule, sizeof(T), call.save,
                         {settings.isa, threads, settings.l2_bytes}, settings.overrides);
    return job;
  }

 private:
  enum Argument { kX, kRecords, kStates, kLengths, kMask, kReset, kArguments };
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

  template <class T>
  Network read_layers(ForwardCall<T>& call, Index sequences, Index inputs) const {
    require(records_.size() > 0 && inputs > 0, "layers");
    Network network(inputs, records_.size());
    auto place = Network::Place::alone;
    for (Index i = 0; i < records_.size(); ++i) {
      require(PyTuple_CheckExact(records_[i].ptr()), "layers");
      const Items record(records_[i], kFields, "layers");
      const Index units =
          checked_array<T>(record[kRecurrentWeights], {kAnySize, kAnySize}, "w_hh").shape(0);
      require(units > 0 && !record[kInputWeights].is_none(), "w_ih");
      place = read_place(record[kPlace], place);
      const bool reverse = place == Network::Place::second_half || is_true(record[kReverse]);
      const Matrix<const T> state = states_.read<T>(i, sequences, units);
      const Layer& layer =
          network.add(units, read_activation(record[kActivation]), reverse, bool(state), place);
      call.layers.push_back({{read_matrix<T>(record[kInputWeights], units, layer.inputs, "w_ih"),
                              read_matrix<T>(record[kRecurrentWeights], units, units, "w_hh"),
                              read_vector<T>(record[kInputBias], units, "b_ih"),
                              read_vector<T>(record[kRecurrentBias], units, "b_hh")},
                             state,
                             {}});
    }
    return network;
  }

  Batch read_batch(Index steps, Index sequences) const {
    const Batch batch{steps, sequences,
                      read_vector<std::int64_t>(items_[kLengths], sequences, "lengths"),
                      read_matrix<std::uint8_t>(items_[kMask], sequences, steps, "mask"),
                      read_matrix<std::uint8_t>(items_[kReset], sequences, steps, "reset")};
    checked_size(steps + 1, sequences);
    for (Index i = 0; batch.lengths && i < sequences; ++i) {
      require(batch.lengths[i] >= 0 && batch.lengths[i] <= steps && !batch.mask, "lengths");
    }
    return batch;
  }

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
