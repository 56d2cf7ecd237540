// fused_elementwise. It runs each op's own loop on a block that stays in the L1 cache, so a chain
// gives the very bits that its ops give one by one.
#include <string_view>

#include "kernels/activations.h"
#include "kernels/families.h"
#include "loops/elementwise.h"
#include "loops/tiled_loop.h"

namespace oarlock_cpu {
namespace {

constexpr int kMostStages = 32;
constexpr int kMostOperands = 48;
constexpr int kMostVarying = 6;  // The operands that have more than one element.
constexpr int64_t kBlockBytes = 1024;

// The op of each stage, by its number.
constexpr std::string_view kStages[] = {
    "add", "subtract",   "multiply", "divide", "maximum", "minimum", "negative", "abs",   "square",
    "pow", "reciprocal", "sqrt",     "rsqrt",  "exp",     "expm1",   "log",      "log1p", "sin",
    "cos", "tanh",       "sigmoid",  "erf",    "relu",    "gelu",    "gelu"};
constexpr int kBinaryStages = 6;
constexpr int kCubeStage = 9;
constexpr int kGeluTanhStage = 24;

using Maps = std::array<const Map*, std::size(kStages)>;

template <class T>
class Chain {
 public:
  explicit Chain(const OarlockCall* call)
      : operands_(call->num_inputs), count_(int(attribute(call, "stages").count)) {
    const Maps& maps = *static_cast<const Maps*>(call->user_data);
    const int64_t* const stages = attribute(call, "stages").integers;
    const int64_t* const first = attribute(call, "first").integers;
    const int64_t* const second = attribute(call, "second").integers;
    for (int i = 0; i < count_; ++i) {
      const int64_t other = stages[i] < kBinaryStages ? second[i] : first[i];
      stages_[i] = {maps[stages[i]], int(first[i]), int(other)};
      cost_ += stages_[i].map->cost;
    }
  }

  int cost() const { return cost_; }

  // Bit `i` of `singles` says that operand `i` is one element, which stands for them all.
  void run(T* output, const T* const* operands, uint64_t singles, int64_t count) const {
    constexpr int64_t kBlock = kBlockBytes / sizeof(T);
    alignas(64) T blocks[kMostStages][kBlock];
    const T* values[kMostOperands + kMostStages];
    for (int64_t start = 0; start < count; start += kBlock) {
      const int64_t length = std::min(kBlock, count - start);
      for (int i = 0; i < operands_; ++i)
        values[i] = operands[i] + ((singles >> i & 1) != 0 ? 0 : start);
      for (int i = 0; i < count_; ++i) {
        T* const result = i + 1 < count_ ? blocks[i] : output + start;
        run_stage(stages_[i], values, singles, result, length);
        values[operands_ + i] = result;
      }
    }
  }

 private:
  struct Stage {
    const Map* map;
    int first;
    int second;
  };

  static void run_stage(const Stage& stage, const T* const* values, uint64_t singles, T* result,
                        int64_t length) {
    const auto is_single = [&](int value) {
      return value < kMostOperands && (singles >> value & 1) != 0;
    };
    const Map& map = *stage.map;
    const Rows rows{values[stage.first], values[stage.second]};
    if (is_single(stage.first) && is_single(stage.second)) {
      map.loop(result, rows, 1);
      std::fill_n(result + 1, length - 1, result[0]);
    } else if (is_single(stage.first)) {
      map.first_constant(result, rows, length);
    } else {
      (is_single(stage.second) ? map.others_constant : map.loop)(result, rows, length);
    }
  }

  int operands_;
  int count_;
  int cost_ = 0;
  Stage stages_[kMostStages];
};

// An operand in the output's shape.
struct Broadcast {
  const OarlockTensor* of(const OarlockTensor& x, const OarlockTensor& output) {
    for (int axis = output.ndim - 1, own = x.ndim - 1; axis >= 0; --axis, --own) {
      strides[axis] = own >= 0 && x.shape[own] > 1 ? x.strides[own] : 0;
    }
    tensor = output;
    tensor.data = x.data;
    tensor.strides = strides;
    return &tensor;
  }

  OarlockTensor tensor;
  int64_t strides[OARLOCK_MAX_RANK];
};

template <class T>
int32_t run_chain(const OarlockCall* call) {
  const Chain<T> chain(call);
  const OarlockTensor& output = *call->outputs[0];
  const int64_t size = size_of(output);
  std::array<const T*, kMostOperands> data;
  std::array<int, kMostVarying> varying{};
  int varying_count = 0;
  uint64_t singles = 0;
  bool is_one_line = size < kWorkPerTask / chain.cost();
  for (int i = 0; i < call->num_inputs; ++i) {
    const OarlockTensor& x = *call->inputs[i];
    data[i] = data_of<T>(&x);
    if (size_of(x) == 1) {
      singles |= uint64_t{1} << i;
    } else {
      varying[varying_count++] = i;
      is_one_line = is_one_line && size_of(x) == size && is_contiguous(x);
    }
  }
  if (is_one_line) {
    chain.run(data_of<T>(&output), data.data(), singles, size);
    return OARLOCK_OK;
  }

  using Loop = TiledLoop<kMostVarying>;
  Broadcast views[kMostVarying];
  Loop::Tensors tensors{&output};
  for (int i = 0; i < varying_count; ++i)
    tensors[1 + i] = views[i].of(*call->inputs[varying[i]], output);
  Loop loop(tensors);
  const unsigned repeated = loop.repeated();
  for (int i = 0; i < varying_count; ++i)
    singles |= uint64_t{repeated >> (1 + i) & 1} << varying[i];
  loop.run(call, chain.cost(), repeated, [&](void* line, const Loop::Rows& rows, int64_t count) {
    const T* operands[kMostOperands];
    std::copy_n(data.begin(), call->num_inputs, operands);
    for (int i = 0; i < varying_count; ++i) operands[varying[i]] = static_cast<const T*>(rows[i]);
    chain.run(static_cast<T*>(line), operands, singles, count);
  });
  return OARLOCK_OK;
}

const char* decline_chain(const OarlockCall* call) {
  const auto varies = [](const OarlockTensor* x) { return size_of(*x) != 1; };
  const bool fits =
      call->num_inputs <= kMostOperands &&
      std::count_if(call->inputs, call->inputs + call->num_inputs, varies) <= kMostVarying;
  return fits ? nullptr : "it has too many operands";
}

template <class T>
const Maps& maps_in(const KernelTable& table) {
  static Maps maps;
  for (size_t stage = 0; stage < maps.size(); ++stage) {
    for (const OarlockKernel& kernel : table.kernels) {
      if (kernel.op == kStages[stage] && kernel.dtype == std::string_view(kDTypeName<T>))
        maps[stage] = static_cast<const Map*>(kernel.user_data);
    }
  }
  maps[kCubeStage] = &cube_map<T>();
  ++maps[kGeluTanhStage];  // The kernel of gelu has a map for each form.
  return maps;
}

}  // namespace

void add_chain(KernelTable& table) {
  Floats::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    table.add("fused_elementwise", kDTypeName<T>, OARLOCK_KERNEL_STRIDED, run_chain<T>,
              &maps_in<T>(table));
    table.kernels.back().decline = decline_chain;
  });
}

}  // namespace oarlock_cpu
