#include "plans/weights.h"

#include <unordered_map>

#include "python/numpy.h"
#include "python/tensor_object.h"

namespace oarlock {
namespace {

constexpr int64_t kNoVersion = 0;

// Guarded by the GIL. Never destroyed, since plans may outlive static destructors.
auto& weights_by_address() {
  static auto* const weights = new std::unordered_multimap<const char*, std::weak_ptr<Weight>>;
  return *weights;
}

}  // namespace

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
    kept_ = stamp_.has_elements_of(array) ? std::make_shared<Kept>() : nullptr;
  }
  return kept_;
}

py::object Memo::recall(const Operands& operands) const {
  if (!result_ || operands.size() != stamps_.size()) return {};
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!stamps_[i].has_elements_of(checked_array_of(operands[i]))) return {};
  }
  return result_;
}

std::vector<Stamp> Memo::stamps_of(const Operands& operands) {
  std::vector<Stamp> stamps;
  stamps.reserve(operands.size());
  for (const py::handle operand : operands) stamps.emplace_back(checked_array_of(operand));
  return stamps;
}

void Memo::remember(const Operands& operands, std::vector<Stamp> stamps, const py::object& result) {
  stamps_ = std::move(stamps);
  result_ = result;
  if (recall(operands)) return;
  // It will be computed on every run, so nothing is worth keeping for it either.
  result_ = py::object();
  const Storage& storage = checked_array_of(result).storage;
  if (result.ref_count() == 1 && storage.is_unique()) storage.disown();
}

}  // namespace oarlock
