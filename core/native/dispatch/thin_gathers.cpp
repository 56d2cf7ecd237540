#include "dispatch/thin_gathers.h"

#include <string_view>

#include "dispatch/execute.h"
#include "dispatch/transfer.h"

namespace oarlock {
namespace {

using std::string_view_literals::operator""sv;

// Packing a tensor is quicker while it has at most this many elements for each one that is read.
constexpr int64_t kPackedPerRead = 16;

bool is_embedding(const Call& call) { return call.op.name == "embedding"sv; }

// The offset of the element at a row-major position among the axes from `first` up to `last`.
int64_t offset_at(const Array& array, size_t first, size_t last, int64_t position) {
  int64_t offset = 0;
  for (size_t axis = last; axis > first + 1; --axis) {
    offset += position % array.shape[axis - 1] * array.strides[axis - 1];
    position /= array.shape[axis - 1];
  }
  return first == last ? 0 : offset + position * array.strides[first];
}

int64_t count_among(const Array& array, size_t first, size_t last) {
  return element_count(Dims(array.shape.begin() + first, array.shape.begin() + last));
}

// The indices choose among the axes from `first` up to `last`, taken as one.
void fill_offsets(int64_t* offsets, int64_t origin, const Array& source, size_t first, size_t last,
                  const Array& indices) {
  const int64_t length = count_among(source, first, last);
  std::vector<int64_t> chosen(indices.size());
  for (size_t i = 0; i < chosen.size(); ++i) {
    const int64_t at = offset_at(indices, 0, indices.rank(), int64_t(i));
    const int64_t index = reinterpret_cast<const int64_t*>(indices.data)[at];
    if (index < -length || index >= length)
      fail(ErrorKind::Index, "index ", index, " is out of range for an axis of length ", length);
    chosen[i] = offset_at(source, first, last, index < 0 ? index + length : index);
  }
  std::vector<int64_t> inner(count_among(source, last, source.rank()));
  for (size_t i = 0; i < inner.size(); ++i)
    inner[i] = offset_at(source, last, source.rank(), int64_t(i));
  for (int64_t outer = 0, count = count_among(source, 0, first); outer < count; ++outer) {
    const int64_t start = origin + offset_at(source, 0, first, outer);
    for (const int64_t slice : chosen) {
      for (const int64_t element : inner) *offsets++ = start + slice + element;
    }
  }
}

}  // namespace

bool is_thin_gather(const Call& call) {
  if (call.op.shape->is_elementwise || !(call.op.name == "take"sv || is_embedding(call)))
    return false;
  const Array& source = call.operands[is_embedding(call) ? 1 : 0].array;
  return !source.is_contiguous() && source.size() / kPackedPerRead > element_count(call.shape);
}

Call gather_from_span(const Call& call, bool reads_indices) {
  Call flat = call;
  Array& source = flat.array(is_embedding(call) ? 1 : 0);
  Array& indices = flat.array(is_embedding(call) ? 0 : 1);
  size_t first = 0;
  size_t last = 1;
  if (Attribute* axis = flat.find_attribute("axis")) {
    first = axis->is_none() ? 0 : size_t(axis->integer);
    last = axis->is_none() ? source.rank() : first + 1;
    axis->kind = OARLOCK_ATTRIBUTE_INT;
    axis->integer = 0;
  }
  const Array::Span span = source.span();
  const auto bytes = int64_t(itemsize(source.dtype));
  flat.shape = {element_count(call.shape)};
  const Array offsets = Array::allocate(flat.shape, DType::Int64);
  if (reads_indices) {
    fill_offsets(reinterpret_cast<int64_t*>(offsets.data), (source.data - span.first) / bytes,
                 source, first, last, copied_as(indices, DType::Int64, host_device));
  } else {
    std::fill_n(reinterpret_cast<int64_t*>(offsets.data), offsets.size(), 0);
  }
  indices = moved(offsets, *call.device);
  source.data = span.first;
  source.shape = {int64_t(span.bytes) / bytes};
  if (is_embedding(call)) {
    source.shape.push_back(1);
    flat.shape.push_back(1);
  }
  source.strides = contiguous_strides(source.shape);
  for (Operand& operand : flat.operands) {
    operand.scalar.reset();
    operand.kept = nullptr;
  }
  return flat;
}

}  // namespace oarlock
