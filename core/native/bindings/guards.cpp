// Telling whether a trace of `to_static` still holds.
#include <algorithm>
#include <functional>
#include <string_view>
#include <unordered_map>

#include "bindings/types.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

template <class Take>
void for_each_word_of_form(py::handle tensor, bool has_lengths, Take take) {
  const Array& array = checked_array_of(tensor);
  take(int64_t(array.rank() << 16 | code(array.dtype) << 1 | is_tracked(tensor)));
  take(reinterpret_cast<intptr_t>(&array.storage.device()));
  if (has_lengths) std::for_each(array.shape.begin(), array.shape.end(), take);
}

// Equal for lists of tensors that a trace could not tell apart.
py::bytes signature_of_tensors(const py::list& tensors, bool has_lengths) {
  std::vector<int64_t> words;
  words.reserve(8 * tensors.size());
  for (const py::handle tensor : tensors) {
    for_each_word_of_form(tensor, has_lengths, [&](int64_t word) { words.push_back(word); });
  }
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)};
}

// A hash of Python values: numbers, strings and the built-in containers by their contents, and
// all else by address. The caller must know that those objects are still alive.
class Fingerprint {
 public:
  Fingerprint(PyTypeObject* traced, py::handle arguments)
      : traced_(traced), arguments_(arguments) {}

  // `value` is null if there is none.
  uint64_t of(PyObject* value, const void* seed) {
    state_ = 1;
    mix(reinterpret_cast<uintptr_t>(seed));
    if (value != nullptr) add(value);
    return state_;
  }

  // Hashes an object's attributes as they lie in its dict, with no lookups. Of those that are not
  // among `read`, by position, only the names count. `shared` are attributes of its class.
  uint64_t of_attributes(PyObject* owner, PyObject* dict, uint64_t read,
                         const std::vector<PyObject*>& shared) {
    state_ = 1;
    add_position(owner);
    if (touched != nullptr) note(dict);
    PyObject *name = nullptr, *value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, &value) != 0; read >>= 1) {
      add_key(name);
      if ((read & 1) != 0) add(value);
    }
    for (PyObject* item : shared) add(item);
    return state_;
  }

  // If set, it gets the addresses that are read.
  std::vector<uintptr_t>* touched = nullptr;

 private:
  static constexpr size_t kMostDepth = 500;

  void note(PyObject* value) const {
    if (Py_REFCNT(value) > 64) return;  // One that many share is in the cache.
    const auto note_lines = [&](const void* start, int count) {
      for (int line = 0; start != nullptr && line < count; ++line) {
        touched->push_back(reinterpret_cast<uintptr_t>(start) + 64 * line);
      }
    };
    note_lines(value, is_tensor(value) ? sizeof(TensorObject) / 64 + 2 : 1);
    if (is_tensor(value)) note_lines(&array_of(value).storage.history(), 1);
    if (!PyDict_CheckExact(value) || PyDict_GET_SIZE(value) == 0) return;
    const auto& dict = *reinterpret_cast<PyDictObject*>(value);
    const auto lines = int(std::min<Py_ssize_t>(2 + PyDict_GET_SIZE(value) / 4, 6));
    note_lines(dict.ma_values != nullptr ? static_cast<const void*>(dict.ma_values) : dict.ma_keys,
               lines);
  }

  void mix(uint64_t word) {
    state_ = (state_ ^ word) * 0x9e3779b97f4a7c15;
    state_ ^= state_ >> 29;
  }

  void add(PyObject* value) {
    PyTypeObject* const type = Py_TYPE(value);
    if (touched != nullptr) note(value);
    if (type == tensor_type) return add_tensor(value);
    if (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) && PyType_IsSubtype(type, traced_) != 0) {
      return mix(0);
    }
    mix(reinterpret_cast<uintptr_t>(type));
    if (type == &PyUnicode_Type || type == &PyBytes_Type) return mix(PyObject_Hash(value));
    if (type == &PyLong_Type) return add_int(value);
    if (type == &PyFloat_Type) return add_bytes(PyFloat_AS_DOUBLE(value));
    if (type == &PyComplex_Type) return add_bytes(PyComplex_AsCComplex(value));
    if (type == &PyMethod_Type) {  // It is bound anew each time that it is looked up.
      add(PyMethod_GET_FUNCTION(value));
      return add(PyMethod_GET_SELF(value));
    }
    if (type == &PyMemoryView_Type) return add_memory(*PyMemoryView_GET_BUFFER(value));
    add_position(value);
    if (type == &PyList_Type || type == &PyTuple_Type || type == &PyDict_Type) {
      return add_container(value);
    }
    mix(reinterpret_cast<uintptr_t>(value));
  }

  // Most keys are strings, which have their hash at hand.
  void add_key(PyObject* key) {
    if (!PyUnicode_CheckExact(key)) return add(key);
    const Py_hash_t hash = reinterpret_cast<PyASCIIObject*>(key)->hash;
    mix(hash != -1 ? hash : PyObject_Hash(key));
  }

  template <class Plain>
  void add_bytes(const Plain& plain) {
    mix(std::hash<std::string_view>()({reinterpret_cast<const char*>(&plain), sizeof plain}));
  }

  void add_memory(const Py_buffer& buffer) {
    if (PyBuffer_IsContiguous(&buffer, 'A') == 0) return;
    mix(std::hash<std::string_view>()({static_cast<const char*>(buffer.buf), size_t(buffer.len)}));
  }

  void add_int(PyObject* value) {
    int overflow = 0;
    mix(PyLong_AsLongLongAndOverflow(value, &overflow));
    if (overflow != 0) mix(PyObject_Hash(value) * overflow);
  }

  // A function may ask a tensor for its form, and never compute with it.
  void add_tensor(PyObject* tensor) {
    if (arguments_.is_none()) return mix(0);
    mix(reinterpret_cast<uintptr_t>(tensor));
    add_position(tensor);
    for_each_word_of_form(tensor, true, [&](int64_t word) { mix(word); });
  }

  // Whether the call has this very object among its arguments, and where.
  void add_position(PyObject* value) {
    if (arguments_.is_none()) return;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(arguments_.ptr()); ++i) {
      if (PyList_GET_ITEM(arguments_.ptr(), i) == value) mix(i);
    }
  }

  // Runs no Python code, so nothing can change the container meanwhile.
  void add_container(PyObject* container) {
    if (open_.size() == kMostDepth) return;
    if (std::find(open_.begin(), open_.end(), container) != open_.end()) return;
    open_.push_back(container);
    if (PyDict_Check(container)) {
      mix(PyDict_GET_SIZE(container));
      PyObject *key = nullptr, *item = nullptr;
      for (Py_ssize_t position = 0; PyDict_Next(container, &position, &key, &item) != 0;) {
        add_key(key);
        add(item);
      }
    } else {
      const Py_ssize_t count = PySequence_Fast_GET_SIZE(container);
      mix(count);
      for (Py_ssize_t i = 0; i < count; ++i) add(PySequence_Fast_GET_ITEM(container, i));
    }
    open_.pop_back();
  }

  PyTypeObject* traced_;
  py::handle arguments_;
  std::vector<PyObject*> open_;
  uint64_t state_ = 1;
};

// A probe is a function that gives an object, and the name of an attribute of that object or a
// function of it.
PyObject* part_of_probe(py::handle probe, int index) {
  if (!PyTuple_Check(probe.ptr()) || PyTuple_GET_SIZE(probe.ptr()) != 2) {
    throw py::type_error("a probe must be a pair");
  }
  return PyTuple_GET_ITEM(probe.ptr(), index);
}

uint64_t sum_of_probes(const py::list& probes, Fingerprint& print) {
  uint64_t sum = 0;
  for (const py::handle probe : probes) {
    PyObject* const reader = part_of_probe(probe, 1);
    const py::object owner = own(PyObject_CallNoArgs(part_of_probe(probe, 0)));
    const auto value = py::reinterpret_steal<py::object>(parked_at_exit([&] {
      if (!PyUnicode_Check(reader)) return PyObject_CallOneArg(reader, owner.ptr());
      return PyType_Check(owner.ptr()) ? PyObject_GetAttr(owner.ptr(), reader)
                                       : PyObject_GenericGetAttr(owner.ptr(), reader);
    }));
    if (!value) {
      if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw py::error_already_set();
      PyErr_Clear();
    }
    sum += print.of(value.ptr(), probe.ptr());
  }
  return sum;
}

Fingerprint fingerprint_for(const py::type& traced, py::handle arguments) {
  if (!arguments.is_none() && !PyList_Check(arguments.ptr())) {
    throw py::type_error("the arguments must be a list or None");
  }
  return {reinterpret_cast<PyTypeObject*>(traced.ptr()), arguments};
}

// Returns the sum of the probes' fingerprints. Objects of the type `traced` are all alike, and so
// are tensors if `arguments` is None rather than a list.
uint64_t fingerprint(const py::list& probes, const py::type& traced, py::handle arguments) {
  Fingerprint print = fingerprint_for(traced, arguments);
  return sum_of_probes(probes, print);
}

// The probes of one object's attributes. Their sum is kept for as long as the object's class and
// one pass over its dict show no change.
class AttributeProbes {
 public:
  explicit AttributeProbes(py::handle reference) : reference_(borrow(reference.ptr())) {}

  void add(py::handle probe) { probes_.append(probe); }

  // A large model's weights push all this out of the cache on every call.
  void prefetch() const {
    for (const uintptr_t address : addresses_)
      __builtin_prefetch(reinterpret_cast<void*>(address));  // NOLINT(performance-no-int-to-ptr)
  }
  void prefetch_addresses() const {
    for (size_t i = 0; i < addresses_.size(); i += 8) __builtin_prefetch(&addresses_[i]);
    __builtin_prefetch(shared_.data());
  }

  uint64_t sum(Fingerprint& print) {
    const py::object owner = own(PyObject_CallNoArgs(reference_.ptr()));
    const auto has_same_class = [&] {
      return version_ != 0 && Py_TYPE(owner.ptr())->tp_version_tag == version_;
    };
    if (has_same_class()) {
      const py::object dict = own(PyObject_GenericGetDict(owner.ptr(), nullptr));
      if (has_same_class() &&
          print.of_attributes(owner.ptr(), dict.ptr(), read_, shared_) == hash_) {
        return sum_;
      }
    }
    return renewed_sum(owner.ptr(), print);
  }

 private:
  static constexpr Py_ssize_t kMostAttributes = 64;  // The bits of `read_`.

  uint64_t renewed_sum(PyObject* owner, Fingerprint& print) {
    version_ = 0;
    const auto dict = py::reinterpret_steal<py::object>(
        PyType_Check(owner) ? nullptr : PyObject_GenericGetDict(owner, nullptr));
    if (!dict) PyErr_Clear();
    if (!dict || !find_attributes(Py_TYPE(owner), dict.ptr())) return sum_of_probes(probes_, print);
    const unsigned version = Py_TYPE(owner)->tp_version_tag;
    addresses_ = {reinterpret_cast<uintptr_t>(reference_.ptr()), reinterpret_cast<uintptr_t>(owner),
                  reinterpret_cast<uintptr_t>(owner) - 32};  // Its dict's address lies before it.
    print.touched = &addresses_;
    const uint64_t hash = print.of_attributes(owner, dict.ptr(), read_, shared_);
    print.touched = nullptr;
    addresses_.resize(std::min<size_t>(addresses_.size(), 64));
    // Binding a method may run the collector, and so any code.
    const uint64_t renewals = renewals_;
    const uint64_t sum = sum_of_probes(probes_, print);
    if (renewals == renewals_ && Py_TYPE(owner)->tp_version_tag == version && version != 0 &&
        print.of_attributes(owner, dict.ptr(), read_, shared_) == hash) {
      version_ = version, hash_ = hash, sum_ = sum;
    }
    return sum;
  }

  // False unless the dict and the class hold all that the probes can find.
  bool find_attributes(PyTypeObject* type, PyObject* dict) {
    ++renewals_;
    read_ = 0;
    shared_.clear();
    if (!PyDict_CheckExact(dict) || PyDict_GET_SIZE(dict) > kMostAttributes) return false;
    for (const py::handle probe : probes_) {
      PyObject* const name = part_of_probe(probe, 1);
      PyObject* const shared = _PyType_Lookup(type, name);
      if (shared != nullptr) {
        const bool is_plain = PyFunction_Check(shared) || Py_IS_TYPE(shared, &PyStaticMethod_Type);
        if (Py_TYPE(shared)->tp_descr_get != nullptr && !is_plain) return false;
        shared_.push_back(shared);
      }
      PyObject *key = nullptr, *value = nullptr;
      int index = 0;
      for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value) != 0; ++index) {
        if (!PyUnicode_CheckExact(key)) return false;
        if (PyUnicode_Compare(key, name) == 0) read_ |= uint64_t{1} << index;
      }
    }
    return true;
  }

  py::object reference_;
  py::list probes_;
  unsigned version_ = 0;  // Of the class, or 0 if nothing is kept.
  uint64_t renewals_ = 0;
  uint64_t read_ = 0;
  std::vector<PyObject*> shared_;  // Borrowed from that version of the class.
  uint64_t hash_ = 0;
  uint64_t sum_ = 0;
  std::vector<uintptr_t> addresses_;
};

// As `fingerprint`, for probes of attributes that are read again and again. It holds their objects
// weakly, so it is never part of a cycle, which the collector could not see.
class Probes {
 public:
  explicit Probes(const py::list& probes) {
    std::unordered_map<PyObject*, size_t> positions;  // An object has one plain weak reference.
    for (const py::handle probe : probes) {
      PyObject* const reference = part_of_probe(probe, 0);
      if (!PyWeakref_CheckRefExact(reference) || !PyUnicode_CheckExact(part_of_probe(probe, 1))) {
        throw py::type_error("a probe must be a weak reference and a name");
      }
      const size_t position = positions.try_emplace(reference, owners_.size()).first->second;
      if (position == owners_.size()) owners_.emplace_back(reference);
      owners_[position].add(probe);
    }
  }

  uint64_t fingerprint(const py::type& traced, py::handle arguments) {
    Fingerprint print = fingerprint_for(traced, arguments);
    uint64_t sum = 0;
    for (size_t i = 0; i < owners_.size(); ++i) {
      if (i + 6 < owners_.size()) owners_[i + 6].prefetch_addresses();
      if (i + 3 < owners_.size()) owners_[i + 3].prefetch();
      sum += owners_[i].sum(print);
    }
    return sum;
  }

 private:
  std::vector<AttributeProbes> owners_;
};

}  // namespace

void bind_guards(py::module_& module) {
  module.def("signature", signature_of_tensors);
  module.def("fingerprint", fingerprint);
  py::class_<Probes>(module, "Probes")
      .def(py::init<const py::list&>())
      .def("fingerprint", &Probes::fingerprint);
}

}  // namespace oarlock
