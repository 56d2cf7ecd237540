// Elementwise ops. Each supplies a formula; strides, broadcasting and threads are handled here.
#pragma once

#include <array>
#include <utility>

#include "support/call.h"
#include "support/kernel_table.h"
#include "support/simd.h"

namespace oarlock_cpu {

inline constexpr int kMaxInputs = 3;
using Inputs = std::array<const OarlockTensor*, kMaxInputs>;  // Null after the last.
using Rows = std::array<const void*, kMaxInputs>;

// Computes `count` contiguous elements. The output may be one of the inputs.
using Loop = void (*)(void* output, const Rows& inputs, int64_t count);

struct Map {
  Loop loop;
  int cost;  // For each element, in the units of kWorkPerTask.
  // Optional, and worth having only where memory sets the pace: loops that read a single element of
  // the first input, or of each of the others.
  Loop first_constant = nullptr;
  Loop others_constant = nullptr;
  // Set where every input is float32. Such a map also takes half precision, a block at a time.
  bool takes_halves = false;
};

// Tensors are numbered from the output.
struct LoopChoice {
  Loop loop;
  unsigned constants;  // Bit `i` says that it reads a single element of tensor `i`.
};

// `repeated` has a bit for each of the `count` tensors that holds one value all along a row.
inline LoopChoice choose_loop(const Map& map, unsigned repeated, int count) {
  const unsigned others = (1U << count) - 4;
  if (map.others_constant != nullptr && (repeated & others) == others)
    return {map.others_constant, others};
  if (map.first_constant != nullptr && (repeated & 2) != 0) return {map.first_constant, 2};
  return {map.loop, 0};
}

// The inputs have the output's shape. Only a copy takes an output that is not contiguous.
void run_map(const OarlockCall* call, const Map& map, const OarlockTensor& output,
             const Inputs& inputs);
void copy_tensor(const OarlockCall* call, const OarlockTensor& target, const OarlockTensor& source);
// Runs the Map in `user_data` on the call's inputs.
int32_t map_kernel(const OarlockCall* call);

inline constexpr uint32_t kMapFlags = OARLOCK_KERNEL_STRIDED | OARLOCK_KERNEL_IN_PLACE;

// The loop of a Map whose operands differ in type.
template <class Out, class Formula, class... In>
void apply_to_scalars(const Formula& formula, Out* output, int64_t count, In... inputs) {
#if defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < count; ++i) output[i] = Out(formula(inputs[i]...));
}

namespace detail {

template <size_t, class T>
using Repeat = T;

template <class T>
struct Constant {
  explicit Constant(const T* element) : value(*element) {}
  T operator[](int64_t /*index*/) const { return value; }
  T value;
};

// Bit `i` of `Constants` says that input `i` is a single element.
template <auto& Formula, class T, unsigned Constants, size_t... Input>
void scalar_loop(void* output, const Rows& inputs, int64_t count) {
  using Result = decltype(Formula(Repeat<Input, T>{}...));
  using Out = std::conditional_t<std::is_same_v<Result, bool>, uint8_t, T>;
  apply_to_scalars(Formula, static_cast<Out*>(output), count,
                   std::conditional_t<(Constants >> Input & 1) != 0, Constant<T>, const T*>(
                       static_cast<const T*>(inputs[Input]))...);
}

template <auto& Formula, class T, int Cost, size_t... Input>
constexpr Map scalar_map(std::index_sequence<Input...> /*inputs*/) {
  Map map{scalar_loop<Formula, T, 0, Input...>, Cost};
  map.takes_halves = std::is_same_v<T, float>;
  if constexpr (kIsFloat<T> && Cost == 1 && sizeof...(Input) > 1) {
    map.first_constant = scalar_loop<Formula, T, 1, Input...>;
    map.others_constant = scalar_loop<Formula, T, ~1U, Input...>;
  }
  return map;
}

template <auto& Formula, class T, size_t... Input>
[[gnu::flatten]] void vector_loop(void* output, const Rows& inputs, int64_t count) {
  const Rows rows = inputs;
  const auto compute = [&](auto at) {
    return Formula(at.read(static_cast<const T*>(rows[Input]))...);
  };
  T* const results = static_cast<T*>(output);
  // A formula is one long chain of steps, so two side by side keep the processor busier.
  int64_t offset = 0;
  for (; offset + 2 * kLanes<T> <= count; offset += 2 * kLanes<T>) {
    const Vec<T> first = compute(WholeVector<T>{offset});
    store(results + offset + kLanes<T>, compute(WholeVector<T>{offset + kLanes<T>}));
    store(results + offset, first);
  }
  for (; offset < count; offset += kLanes<T>) {
    const PartVector<T> at{offset, std::min(kLanes<T>, count - offset)};
    at.write(results, compute(at));
  }
}

template <auto& Formula, class T, size_t... Input>
constexpr Map vector_map(int cost, std::index_sequence<Input...> /*inputs*/) {
  return {vector_loop<Formula, T, Input...>, cost, nullptr, nullptr, std::is_same_v<T, float>};
}

template <auto& Formula, class T>
using InputsOf = std::make_index_sequence<std::is_invocable_v<decltype(Formula), T>      ? 1
                                          : std::is_invocable_v<decltype(Formula), T, T> ? 2
                                                                                         : 3>;

}  // namespace detail

// For a formula on scalars, which the compiler vectorises where it can. Its result is narrowed to
// T, unless it is a bool.
template <auto& Formula, class T, int Cost = 1>
inline constexpr Map kScalarMap =
    detail::scalar_map<Formula, T, Cost>(detail::InputsOf<Formula, T>());

// For a formula on Vec<float> and Vec<double>.
template <auto& Formula, class T, int Cost>
inline constexpr Map kVectorMap =
    detail::vector_map<Formula, T>(Cost, detail::InputsOf<Formula, Vec<T>>());

template <auto& Formula, class List, int Cost = 1>
void add_scalar_map(KernelTable& table, const char* op) {
  List::for_each([&](auto type) {
    table.add(op, kDTypeName<typename decltype(type)::Tag>, kMapFlags, map_kernel,
              &kScalarMap<Formula, ElementOf<decltype(type)>, Cost>);
  });
}

template <auto& Formula, int Cost, class List = Floats>
void add_vector_map(KernelTable& table, const char* op) {
  List::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    table.add(op, kDTypeName<T>, kMapFlags, map_kernel, &kVectorMap<Formula, T, Cost>);
  });
}

}  // namespace oarlock_cpu
