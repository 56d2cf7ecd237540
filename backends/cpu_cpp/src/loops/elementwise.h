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

struct Map {
  // Computes `count` contiguous elements. The output may be one of the inputs.
  void (*loop)(void* output, const Rows& inputs, int64_t count);
  int cost;  // For each element, in the units of kWorkPerTask.
};

// The inputs have the output's shape. Only a copy takes an output that is not contiguous.
void run_map(const OarlockCall* call, const Map& map, const OarlockTensor& output,
             const Inputs& inputs);
void copy_tensor(const OarlockCall* call, const OarlockTensor& target, const OarlockTensor& source);
// Runs the Map in `user_data` on the call's inputs.
int32_t map_kernel(const OarlockCall* call);

inline constexpr uint32_t kMapFlags = OARLOCK_KERNEL_STRIDED | OARLOCK_KERNEL_IN_PLACE;

// The loop of a Map whose operands differ in type.
template <class Out, class Formula, class... In>
void apply_to_scalars(const Formula& formula, Out* output, int64_t count, const In*... inputs) {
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

template <auto& Formula, class T, size_t... Input>
constexpr Map scalar_map(int cost, std::index_sequence<Input...> /*inputs*/) {
  return {[](void* output, const Rows& inputs, int64_t count) {
            using Result = decltype(Formula(Repeat<Input, T>{}...));
            using Out = std::conditional_t<std::is_same_v<Result, bool>, uint8_t, T>;
            apply_to_scalars(Formula, static_cast<Out*>(output), count,
                             static_cast<const T*>(inputs[Input])...);
          },
          cost};
}

template <auto& Formula, class T, size_t... Input>
[[gnu::flatten]] void vector_loop(void* output, const Rows& inputs, int64_t count) {
  const Rows rows = inputs;
  for_each_vector<T>(count, [&](auto at) {
    at.write(static_cast<T*>(output), Formula(at.read(static_cast<const T*>(rows[Input]))...));
  });
}

template <auto& Formula, class T, size_t... Input>
constexpr Map vector_map(int cost, std::index_sequence<Input...> /*inputs*/) {
  return {vector_loop<Formula, T, Input...>, cost};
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
    detail::scalar_map<Formula, T>(Cost, detail::InputsOf<Formula, T>());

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
