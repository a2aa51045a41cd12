// Turns one call's Python objects into the core's views, and keeps them alive while it runs.
// The tuples are those of python/fastrnn/_layers.py and _call.py.
#pragma once

#include <pybind11/stl.h>

#include <span>

#include "bindings/classes.h"
#include "bindings/gil.h"
#include "bindings/library.h"
#include "core/passes.h"

namespace fastrnn {

// Deferred gradients, and the arrays that they are summed in. Python holds them in a capsule.
struct OwnDeferred {
  std::unique_ptr<Deferred> deferred;
  std::vector<py::object> results;
};

class Reader {
 public:
  // For a caller that joins its tensors to autograd itself.
  void ignore_autograd() { is_recording_ = false; }

  // With `shapes_only`, arrays other than integers may have any type, and are not converted.
  explicit Reader(const Library& library, bool shapes_only = false)
      : library_(library), shapes_only_(shapes_only) {}

  Array array(py::handle object, Role role, Name name) {
    Array array;
    if (!object.is_none()) read(object, role, name, array);
    return array;
  }

  States states(py::handle object, const char* argument) {
    if (object.is_none()) return {};
    const Items items = items_of(object, kAnySize, argument);
    States states(items.size());
    for (Index i = 0; i < Index(items.size()); ++i)
      states[i] = array(items[i], Role::state, {argument, i});
    return states;
  }

  Model model(py::handle records) {
    const Items items = items_of(records, kAnySize, "layers");
    std::vector<GivenLayer> layers(items.size());
    for (Index i = 0; i < Index(items.size()); ++i) {
      const Items record = items_of(items[i], 4, "layers");
      GivenLayer& layer = layers[i];
      layer.kind = kind_named(record[0]);
      layer.reverse = py::bool_(py::reinterpret_borrow<py::object>(record[1]));
      layer.place = place_numbered(record[2]);
      const Items weights = items_of(record[3], kAnySize, "layers");
      require(weights.size() <= kMostWeights, "layers");
      for (std::size_t k = 0; k < weights.size(); ++k) {
        if (k <= kWHh || weights[k] != Py_None)
          read(weights[k], Role::weight, {kWeightNames[k], i}, layer.weights[k]);
      }
    }
    return Model(library_.type, std::move(layers));
  }

  // All of the `Arguments` tuple but its weights, which are returned.
  py::handle arguments(py::handle tuple, Arguments& arguments) {
    const Items items = items_of(tuple, 8, "arguments");
    read(items[0], Role::values, {"x"}, arguments.x);
    arguments.states = states(items[2], "state");
    if (items[3] != Py_None) read(items[3], Role::integers, {"lengths"}, arguments.lengths);
    if (items[4] != Py_None) read(items[4], Role::flags, {"mask"}, arguments.mask);
    if (items[5] != Py_None) read(items[5], Role::flags, {"reset"}, arguments.reset);
    if (items[6] != Py_None) read(items[6], Role::integers, {"batch_sizes"}, arguments.batch_sizes);
    if (items[7] != Py_None) read_dropout(items_of(items[7], 5, "dropout"), arguments);
    return items[1];
  }

  Wanted wanted(py::handle tuple) {
    const Items items = items_of(tuple, 3, "wanted");
    Wanted wanted{items[0] == Py_True, items[1] == Py_True};
    if (const OwnDeferred* const own = unwrap<OwnDeferred>(items[2])) {
      wanted.deferred = own->deferred.get();
    } else if (items[2] != Py_None) {
      wanted.weights.emplace();
      for (const PyObject* flag : items_of(items[2], kAnySize, "wanted"))
        wanted.weights->push_back(flag == Py_True);
    }
    return wanted;
  }

  // For an array that is written where it is, and so cannot be converted.
  Array writable(py::handle object, Role role, const char* argument) {
    Array array;
    require(view(object, role, array) &&
                (!is_numpy(object) || py::reinterpret_borrow<py::array>(object).writeable()),
            argument);
    return array;
  }

 private:
  using Items = std::span<PyObject* const>;
  static constexpr Index kAnySize = -1;

  // A list is frozen, since another thread may change it while the GIL is released.
  Items items_of(py::handle object, Index size, const char* argument) {
    if (PyList_Check(object.ptr()))
      object = keep(py::tuple(py::reinterpret_borrow<py::object>(object)));
    require(PyTuple_Check(object.ptr()) && (size == kAnySize || size == Py_SIZE(object.ptr())),
            argument);
    return {PySequence_Fast_ITEMS(object.ptr()), std::size_t(Py_SIZE(object.ptr()))};
  }

  // Layers of mixed libraries or types are an error, which the conversion names.
  bool is_own_weight(py::handle object) const {
    const py::handle kind = py::type::handle_of(object);
    return kind.is(library_.array_class) || (library_.torch && PyTorch::of(kind));
  }

  // These two fill in an empty view where it lies, which is far quicker than copying one.
  void read(py::handle object, Role role, Name name, Array& array) {
    if (shapes_only_ && role != Role::integers) return read_shape(object, name, array);
    if ((role != Role::weight || is_own_weight(object)) && view(object, role, array)) return;
    PyObject* const converted = unless_exiting([&] {
      return PyObject_CallMethod(library_.arrays.ptr(), "convert", "Ossn", object.ptr(),
                                 kRoleNames[static_cast<int>(role)], name.argument,
                                 Py_ssize_t{name.index});
    });
    if (!converted) throw py::error_already_set();
    keep(py::reinterpret_steal<py::object>(converted));
    // On the CPU, a conversion widens a half type.
    const bool may_be_wide = role == Role::weight && library_.on_host();
    if (!view(converted, role, array = {}) &&
        !(may_be_wide && view_as(sum_type(library_.type), converted, role, array = {})))
      refuse_axes(converted, name);
  }

  // The CPU's float32 kernels read values in either half type too.
  bool view(py::handle object, Role role, Array& array) {
    const Type types[] = {library_.type, library_.type, sum_type(library_.type), Type::boolean,
                          Type::int64};
    if (view_as(types[static_cast<int>(role)], object, role, array)) return true;
    if (role != Role::values || !library_.on_host() || library_.type == Type::float64) return false;
    return std::ranges::any_of(
        std::array{Type::float32, Type::float16, Type::bfloat16}, [&](Type type) {
          return type != library_.type && view_as(type, object, role, array = {});
        });
  }

  bool view_as(Type type, py::handle object, Role role, Array& array) {
    const auto reads = role == Role::weight ? library_.reads_weight : library_.reads;
    if (!library_.view(object, type, array) ||
        (role != Role::integers && array.on_host != library_.on_host()) ||
        !((array.data && reads(array)) || array.shape.has_zero()))
      return false;
    const PyTorch* const torch =
        is_numpy(object) ? nullptr : PyTorch::of(py::type::handle_of(object));
    if (!torch) return true;
    if (!is_recording_) is_recording_ = torch->is_recording();
    return !torch->is_negated(
               object, role == Role::weight && array.shape.rank() > 0 && array.shape.back() > 1) &&
           !(*is_recording_ && torch->requires_grad(object));
  }

  py::handle keep(py::object object) { return kept_.emplace_back(std::move(object)); }

  static void read_shape(py::handle object, Name name, Array& array) {
    const auto shape = object.attr("shape").cast<std::vector<Index>>();
    if (shape.size() > Sizes::kMostAxes) refuse_axes(object, name);
    for (const Index size : shape) array.shape.append(size);
    array.is_given = true;
  }

  [[noreturn]] static void refuse_axes(py::handle object, Name name) {
    const py::list shape = object.attr("shape");
    require(shape.size() > Sizes::kMostAxes, name.argument);
    throw Refusal(name, " has shape " + std::string(py::str(shape)) + "; expected at most 3 axes");
  }

  void read_dropout(Items fields, Arguments& arguments) {
    const py::handle seed = fields[2];
    const bool is_number = PyLong_Check(seed.ptr());
    arguments.dropout = {py::cast<double>(fields[0]), py::cast<double>(fields[1]),
                         is_number ? std::uint64_t(seed.cast<std::int64_t>()) : 0,
                         py::cast<std::int64_t>(fields[3]), py::cast<int>(fields[4])};
    if (is_number) return;
    arguments.seed = array(seed, Role::integers, {"seed"});
    require(arguments.seed.shape == Sizes{1}, "seed");
    if (arguments.seed.on_host)
      arguments.dropout.seed = *static_cast<std::uint64_t*>(std::exchange(arguments.seed, {}).data);
  }

  static Kind kind_named(py::handle name) {
    for (std::size_t kind = 0; PyUnicode_Check(name.ptr()) && kind < std::size(kKindNames);
         ++kind) {
      if (PyUnicode_CompareWithASCIIString(name.ptr(), kKindNames[kind]) == 0) return Kind(kind);
    }
    throw Refusal({"kind"}, " is " + std::string(py::repr(name)) + "; expected that of a cell");
  }

  static Network::Place place_numbered(py::handle number) {
    int overflow;
    const long place =
        PyLong_CheckExact(number.ptr()) ? PyLong_AsLongAndOverflow(number.ptr(), &overflow) : -1;
    require(place >= 0 && place <= long(Network::Place::second_half), "place");
    return Network::Place(place);
  }

  const Library& library_;
  bool shapes_only_;
  std::optional<bool> is_recording_;  // Whether autograd is, once a tensor has turned up.
  std::vector<py::object> kept_;
};

}  // namespace fastrnn
