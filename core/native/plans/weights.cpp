#include "plans/weights.h"

#include <cmath>
#include <unordered_map>

#include "python/numpy.h"
#include "python/tensor_object.h"
#include "runtime/sealed.h"

namespace oarlock {
namespace {

constexpr int64_t kNoVersion = 0;

// Guarded by the GIL. Never destroyed, since plans may outlive static destructors.
auto& weights_by_address() {
  static auto* const weights = new std::unordered_multimap<const char*, std::weak_ptr<Weight>>;
  return *weights;
}

py::list weak_references_to(py::handle tensors) {
  py::list references;
  for (const py::handle tensor : tensors) {
    references.append(own(PyWeakref_NewRef(tensor.ptr(), nullptr)));
  }
  return references;
}

// Null if any has gone.
py::object referents_of(py::handle references) {
  const Py_ssize_t count = PyList_GET_SIZE(references.ptr());
  py::object tensors = own(PyTuple_New(count));
  for (Py_ssize_t i = 0; i < count; ++i) {
    py::object tensor = own(PyObject_CallNoArgs(PyList_GET_ITEM(references.ptr(), i)));
    if (tensor.is_none()) return {};
    PyTuple_SET_ITEM(tensors.ptr(), i, tensor.release().ptr());
  }
  return tensors;
}

}  // namespace

void seal(py::handle tensor) {
  if (counts_every_write(checked_array_of(tensor).storage) && !is_stale(tensor)) {
    Sealed::seal(fields_of(tensor).array);
    fields_of(tensor).history = array_of(tensor).storage.history();
  }
}

Stamp::Stamp(const Array& array)
    : layout_(array),
      data_(array.data),
      version_(counts_every_write(array.storage) ? array.storage.version() : kNoVersion),
      times_lent_(array.storage.times_lent()) {}

bool Stamp::has_elements_of(const Array& array) const {
  return array.storage.version() == version_ && array.storage.times_lent() == times_lent_ &&
         has_place_of(array);
}

std::shared_ptr<Weight> Weight::of(const Array& array) {
  const auto [first, last] = weights_by_address().equal_range(array.data);
  for (auto entry = first; entry != last; ++entry) {
    std::shared_ptr<Weight> weight = entry->second.lock();
    if (weight->is_for(array)) return weight;
  }
  auto weight = std::make_shared<Weight>(array);
  weights_by_address().emplace(array.data, weight);
  return weight;
}

Weight::~Weight() {
  auto [entry, last] = weights_by_address().equal_range(address_);
  while (entry != last && !entry->second.expired()) ++entry;
  if (entry != last) weights_by_address().erase(entry);
}

std::shared_ptr<Kept> Weight::kept(const Array& array) {
  if (!kept_ || !stamp_.has_elements_of(array)) {
    stamp_ = Stamp(array);
    std::shared_ptr<Kept> fresh =
        stamp_.has_elements_of(array) ? std::make_shared<Kept>() : nullptr;
    kept_ = fresh;  // Freeing the old forms may let another thread run.
    return fresh;
  }
  return kept_;
}

bool Numbers::are(const Objects& numbers) const {
  const auto is_same = [](py::handle held, py::handle given) {
    if (held.is(given)) return true;
    if (Py_TYPE(held.ptr()) != Py_TYPE(given.ptr()) || !held.equal(given)) return false;
    return !PyFloat_Check(held.ptr()) || std::signbit(PyFloat_AS_DOUBLE(held.ptr())) ==
                                             std::signbit(PyFloat_AS_DOUBLE(given.ptr()));
  };
  return std::equal(held_.begin(), held_.end(), numbers.begin(), numbers.end(), is_same);
}

py::object Memo::recall(const Objects& operands, const Objects& numbers) const {
  if (!result_ || operands.size() != stamps_.size() || !numbers_.are(numbers)) return {};
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!stamps_[i].has_elements_of(checked_array_of(operands[i]))) return {};
  }
  // The reference is our own, since allocating may let another thread renew the memo.
  return PyList_CheckExact(result_.ptr()) ? referents_of(py::object(result_)) : result_;
}

std::vector<Stamp> Memo::stamps_of(const Objects& operands) {
  std::vector<Stamp> stamps;
  stamps.reserve(operands.size());
  for (const py::handle operand : operands) stamps.emplace_back(checked_array_of(operand));
  return stamps;
}

void Memo::remember(const Objects& operands, const Objects& numbers, std::vector<Stamp> stamps,
                    const py::object& result) {
  if (PyList_CheckExact(result.ptr())) {
    const py::object outdated = std::exchange(result_, weak_references_to(result));
    stamps_ = std::move(stamps);
    return;
  }
  const Array& array = checked_array_of(result);
  const int64_t bytes = array.storage.is_unique() ? array.size() * itemsize(array.dtype) : 0;
  if (bytes > most_bytes_) return;
  // Nothing is freed until the fields agree, since freeing may let another thread run.
  const py::object outdated = std::exchange(result_, result);
  stamps_ = std::move(stamps);
  numbers_ = Numbers(numbers);
  bytes_ = bytes;
  if (recall(operands, numbers)) return seal(result);
  // It will be computed on every run, so nothing is worth keeping for it either.
  result_ = py::object();
  if (result.ref_count() == 1 && array.storage.is_unique()) array.storage.disown();
}

}  // namespace oarlock
