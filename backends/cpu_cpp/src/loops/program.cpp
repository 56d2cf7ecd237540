#include "loops/program.h"

#include <memory>
#include <unordered_map>

#include "loops/tiled_loop.h"
#include "support/inner_call.h"

namespace oarlock_cpu {
namespace {

constexpr int kMostInputs = 64;     // Each has a bit in a mask.
constexpr int kMostVarying = 8;     // The inputs that hold more than one value.
constexpr int kArenaBytes = 32768;  // For all of a thread's blocks.
constexpr int kBlockBytes = 2048;
constexpr int kWidestElement = 8;
constexpr int kUnknownCost = 4;  // For a kernel that is no Map.
constexpr size_t kCachedPrograms = 1024;
constexpr size_t kCachedSchedules = 16;

// How often a value changes.
enum class Changes : uint8_t { Never, EachLine, EachElement };

template <class T>
void fill_loop(void* output, const Rows& inputs, int64_t count) {
  std::fill_n(static_cast<T*>(output), count, *static_cast<const T*>(inputs[0]));
}

Loop fill_loop_for(OarlockDType dtype) {
  switch (dtype.bits) {
    case 8: return fill_loop<uint8_t>;
    case 16: return fill_loop<uint16_t>;
    case 32: return fill_loop<uint32_t>;
    default: return fill_loop<uint64_t>;
  }
}

bool is_uniform(const OarlockTensor& x) {
  for (int axis = 0; axis < x.ndim; ++axis) {
    if (x.shape[axis] > 1 && x.strides[axis] != 0) return false;
  }
  return true;
}

// The key of a call's program. It is read where it lies, since copying it would cost as much as
// running a small program.
template <class Visit>
void for_each_word_of_key(const OarlockCall* call, Visit visit) {
  visit(call->num_inputs);
  for (int i = 0; i < call->num_inputs; ++i) visit(bit_cast<uint32_t>(call->inputs[i]->dtype));
  for (int i = 0; i < call->num_attributes; ++i) {
    const OarlockAttribute& item = *call->attributes[i];
    visit(item.kind | item.count << 8);
    if (item.kind == OARLOCK_ATTRIBUTE_INTS) std::for_each_n(item.integers, item.count, visit);
    if (item.kind != OARLOCK_ATTRIBUTE_STRING) continue;
    int64_t start = 0;
    for (uint64_t word = 0; start + 8 <= item.count; start += 8) {
      std::memcpy(&word, item.string + start, 8);
      visit(word);
    }
    std::for_each(item.string + start, item.string + item.count, visit);
  }
}

// An input in the output's shape.
struct Broadcast {
  const OarlockTensor* of(const OarlockTensor& x, const OarlockTensor& output) {
    for (int axis = output.ndim - 1, own = x.ndim - 1; axis >= 0; --axis, --own) {
      strides[axis] = own >= 0 && x.shape[own] > 1 ? x.strides[own] : 0;
    }
    tensor = output;
    tensor.data = x.data;
    tensor.dtype = x.dtype;
    tensor.strides = strides;
    return &tensor;
  }

  OarlockTensor tensor;
  int64_t strides[OARLOCK_MAX_RANK];
};

}  // namespace

struct Program::Step {
  Map map;  // Without a loop if the step calls `kernel`.
  OarlockKernel kernel;
  std::vector<int> operands;
  std::vector<Attribute> attributes;
  std::vector<const OarlockAttribute*> attribute_pointers;
};

// The steps as they run on one pattern of broadcasting: which loop each takes, and where its values
// are. What does not change along a line is computed once for the line.
class Program::Schedule {
 public:
  // Bit `i` of `uniform` says that input `i` holds one value, and of `repeated` one for each line.
  Schedule(const Program& program, uint64_t uniform, uint64_t repeated)
      : uniform_(uniform), repeated_(repeated) {
    const int input_count = int(program.dtypes_.size() - program.steps_.size());
    std::vector<Value> values;
    values.reserve(program.dtypes_.size());
    for (const OarlockDType dtype : program.dtypes_) values.push_back({dtype});
    for (int i = 0; i < input_count; ++i) {
      Value& input = values[i];
      if ((repeated >> i & 1) != 0) input.changes = Changes::EachLine;
      if ((uniform >> i & 1) != 0) input.changes = Changes::Never;
      input.place = {kFirstInput + i, 0, input.changes == Changes::EachElement ? input.size() : 0};
    }
    for (const Step& step : program.steps_) {
      for (const int operand : step.operands) {
        if (operand != kOmitted) ++values[operand].uses;
      }
    }
    for (size_t i = 0; i < program.steps_.size(); ++i) {
      add(program.steps_[i], values, values[input_count + i]);
    }
    size_blocks(program);
  }

  bool is_for(uint64_t uniform, uint64_t repeated) const {
    return uniform == uniform_ && repeated == repeated_;
  }

  // Computes a line of `count` contiguous elements. `locate(inputs)` sets where it starts in each.
  template <class Locate>
  void run(const OarlockCall* call, void* output, int64_t count, Locate locate) const {
    alignas(64) char blocks[kArenaBytes];
    alignas(64) char scalars[kMostSteps * kWidestElement];
    Bases bases;
    bases[kNowhere] = nullptr;
    bases[kBlocks] = blocks;
    bases[kScalars] = scalars;
    bases[kOutput] = output;
    locate(&bases[kFirstInput]);
    for (const Instruction& item : for_each_line_) {
      item.run(call, bases, 0, item.is_scalar() ? 1 : std::min(block_, count));
    }
    for (int64_t start = 0; start < count; start += block_) {
      const int64_t length = std::min(block_, count - start);
      for (const Instruction& item : for_each_block_) item.run(call, bases, start, length);
    }
  }

 private:
  enum Base : uint8_t { kNowhere, kBlocks, kScalars, kOutput, kFirstInput };
  using Bases = std::array<const void*, kFirstInput + kMostInputs>;

  struct Place {
    const void* at(const Bases& bases, int64_t start) const {
      return static_cast<const char*>(bases[base]) + offset + start * pitch;
    }

    int base = kNowhere;
    int offset = 0;  // In bytes; but in blocks until `size_blocks` has run.
    int pitch = 0;   // The bytes from one element of the line to the next, if it spans the line.
  };

  struct Value {
    int size() const { return dtype.bits / 8; }

    OarlockDType dtype;
    Changes changes = Changes::EachElement;
    int uses = 0;  // By steps that are not scheduled yet.
    Place place{};
    Place filled{};  // A block of copies, once a step needs one of a value that is one element.
  };

  struct Instruction {
    bool is_scalar() const { return result.base == kScalars; }

    void run(const OarlockCall* call, const Bases& bases, int64_t start, int64_t count) const {
      Rows rows;
      for (int i = 0; i < kMaxInputs; ++i) rows[i] = operands[i].at(bases, start);
      void* const output = const_cast<void*>(result.at(bases, start));
      if (loop != nullptr) return loop(output, rows, count);
      if (count == 1 && !is_scalar()) return run_kernel_on_pair(call, output, rows);
      run_kernel(call, output, rows, count);
    }

    // A kernel would take a lone element for a constant, for which `pow` has other formulas.
    void run_kernel_on_pair(const OarlockCall* call, void* output, Rows rows) const {
      alignas(kWidestElement) char pairs[1 + kMaxInputs][2 * kWidestElement];
      for (int i = 0; i < kMaxInputs; ++i) {
        if (rows[i] == nullptr) continue;
        fill_loop_for(dtypes[1 + i])(pairs[1 + i], {rows[i]}, 2);
        rows[i] = pairs[1 + i];
      }
      run_kernel(call, pairs[0], rows, 2);
      std::memcpy(output, pairs[0], dtypes[0].bits / 8);
    }

    // A failure reaches the host through `fail`, and ends the outer call.
    void run_kernel(const OarlockCall* call, void* output, const Rows& rows, int64_t count) const {
      static constexpr int64_t kStrides[] = {1, 0};
      const auto line_of = [&](const void* data, OarlockDType dtype, unsigned is_constant) {
        return OarlockTensor{const_cast<void*>(data),
                             call->outputs[0]->device,
                             1,
                             dtype,
                             &count,
                             &kStrides[is_constant],
                             0};
      };
      OarlockTensor lines[1 + kMaxInputs];
      const OarlockTensor* tensors[1 + kMaxInputs] = {&(lines[0] = line_of(output, dtypes[0], 0))};
      for (int i = 0; i < kMaxInputs; ++i) {
        if (rows[i] == nullptr) continue;
        lines[1 + i] = line_of(rows[i], dtypes[1 + i], constants >> (1 + i) & 1);
        tensors[1 + i] = &lines[1 + i];
      }
      run_inner_serially(call, step->kernel, tensors + 1, int32_t(step->operands.size()), tensors,
                         step->attribute_pointers);
    }

    Loop loop;  // Null if it calls the kernel of `step`.
    Place result;
    std::array<Place, kMaxInputs> operands{};
    const Step* step = nullptr;
    unsigned constants = 0;                             // As in a LoopChoice.
    std::array<OarlockDType, 1 + kMaxInputs> dtypes{};  // The result's comes first.
  };

  // Chooses the loop, and so which operands it takes as one element. Sets how the result changes.
  static Instruction instruction_for(const Step& step, const std::vector<Value>& values,
                                     Value& result) {
    // To a kernel, a constant is what the op would find constant over its whole tensor.
    const Changes most = step.map.loop != nullptr ? Changes::EachLine : Changes::Never;
    Instruction instruction{step.map.loop, {}, {}, &step, 0, {result.dtype}};
    result.changes = Changes::Never;
    for (size_t i = 0; i < step.operands.size(); ++i) {
      if (step.operands[i] == kOmitted) continue;
      const Value& operand = values[step.operands[i]];
      instruction.dtypes[1 + i] = operand.dtype;
      if (operand.changes <= most) instruction.constants |= 2U << i;
      result.changes = std::max(result.changes,
                                operand.changes <= most ? operand.changes : Changes::EachElement);
    }
    if (result.changes != Changes::EachElement) return instruction;
    if (step.map.loop != nullptr) {
      const LoopChoice choice =
          choose_loop(step.map, instruction.constants, 1 + int(step.operands.size()));
      instruction.loop = choice.loop;
      instruction.constants = choice.constants;
    } else if ((step.kernel.flags & OARLOCK_KERNEL_STRIDED) == 0) {
      instruction.constants = 0;
    }
    return instruction;
  }

  void add(const Step& step, std::vector<Value>& values, Value& result) {
    Instruction instruction = instruction_for(step, values, result);
    for (size_t i = 0; i < step.operands.size(); ++i) {
      if (step.operands[i] == kOmitted) continue;
      Value& operand = values[step.operands[i]];
      const bool is_ready =
          operand.changes == Changes::EachElement || (instruction.constants >> (1 + i) & 1) != 0;
      instruction.operands[i] = is_ready ? operand.place : filled(operand);
    }
    const bool is_last = &result == &values.back();
    const Place output{kOutput, 0, result.size()};
    if (result.changes != Changes::EachElement) {
      instruction.result = result.place = {kScalars, kWidestElement * scalar_count_++};
      for_each_line_.push_back(instruction);
      if (is_last) for_each_block_.push_back({fill_loop_for(result.dtype), output, {result.place}});
      return;
    }
    instruction.result = result.place = is_last ? output : free_block();
    for_each_block_.push_back(instruction);
    for (const int operand : step.operands) {
      if (operand != kOmitted && --values[operand].uses == 0 &&
          values[operand].place.base == kBlocks) {
        free_blocks_.push_back(values[operand].place);
      }
    }
  }

  Place filled(Value& value) {
    if (value.filled.base == kNowhere) {
      value.filled = {kBlocks, block_count_++};
      for_each_line_.push_back({fill_loop_for(value.dtype), value.filled, {value.place}});
    }
    return value.filled;
  }

  Place free_block() {
    if (free_blocks_.empty()) return {kBlocks, block_count_++};
    const Place block = free_blocks_.back();
    free_blocks_.pop_back();
    return block;
  }

  void size_blocks(const Program& program) {
    constexpr int kLeastBytes = 128;  // Two of the widest vectors.
    static_assert((kMostInputs + kMostSteps) * kLeastBytes <= kArenaBytes);  // One for each value.
    const int room = kArenaBytes / std::max(block_count_, 1) / kLeastBytes * kLeastBytes;
    const int bytes = std::min(kBlockBytes, room);
    block_ = bytes / program.widest_;
    const auto to_bytes = [&](Place& place) { place.offset *= place.base == kBlocks ? bytes : 1; };
    for (auto* instructions : {&for_each_line_, &for_each_block_}) {
      for (Instruction& instruction : *instructions) {
        to_bytes(instruction.result);
        std::for_each(instruction.operands.begin(), instruction.operands.end(), to_bytes);
      }
    }
  }

  uint64_t uniform_;
  uint64_t repeated_;
  int64_t block_ = 0;  // In elements.
  int block_count_ = 0;
  int scalar_count_ = 0;
  std::vector<Place> free_blocks_;
  std::vector<Instruction> for_each_line_;
  std::vector<Instruction> for_each_block_;
};

Program::Program(const OarlockCall* call) {
  for (int i = 0; i < call->num_inputs; ++i) add_value(call->inputs[i]->dtype);
}

Program::~Program() = default;

int Program::add_value(OarlockDType dtype) {
  dtypes_.push_back(dtype);
  widest_ = std::max(widest_, dtype.bits / 8);
  return int(dtypes_.size()) - 1;
}

int Program::add(const Map& map, const std::vector<int>& operands, OarlockDType result) {
  steps_.push_back({map, {}, operands, {}, {}});
  cost_ += map.cost;
  return add_value(result);
}

int Program::add(const OarlockKernel& kernel, const std::vector<int>& operands, OarlockDType result,
                 std::vector<Attribute> attributes) {
  if (kernel.run == map_kernel) {
    return add(*static_cast<const Map*>(kernel.user_data), operands, result);
  }
  const int value = add(Map{nullptr, kUnknownCost}, operands, result);
  Step& step = steps_.back();
  step.kernel = kernel;
  step.attributes = std::move(attributes);
  for (Attribute& attribute : step.attributes) {
    attribute.value.name = attribute.name.c_str();
    step.attribute_pointers.push_back(&attribute.value);
  }
  return value;
}

const Program::Schedule& Program::schedule_for(uint64_t uniform, uint64_t repeated) {
  for (const Schedule& schedule : schedules_) {
    if (schedule.is_for(uniform, repeated)) return schedule;
  }
  if (schedules_.size() == kCachedSchedules) schedules_.clear();
  return schedules_.emplace_back(*this, uniform, repeated);
}

const char* Program::decline(const OarlockCall* call) {
  const auto varies = [](const OarlockTensor* x) { return !is_uniform(*x); };
  const bool fits =
      call->num_inputs <= kMostInputs &&
      std::count_if(call->inputs, call->inputs + call->num_inputs, varies) <= kMostVarying;
  return fits ? nullptr : "it has too many operands";
}

void Program::run(const OarlockCall* call) {
  const OarlockTensor& output = *call->outputs[0];
  const int64_t size = size_of(output);
  std::array<int, kMostVarying> varying{};
  int varying_count = 0;
  uint64_t uniform = 0;
  bool is_one_line = true;
  for (int i = 0; i < call->num_inputs; ++i) {
    const OarlockTensor& x = *call->inputs[i];
    if (is_uniform(x)) {
      uniform |= uint64_t{1} << i;
    } else {
      varying[varying_count++] = i;
      is_one_line = is_one_line && size_of(x) == size && is_contiguous(x);
    }
  }
  // `row(i)` is where the line starts in the input `varying[i]`.
  const auto run_line = [&](const Schedule& schedule, void* line, int64_t count, auto row) {
    schedule.run(call, line, count, [&](const void** inputs) {
      for (int i = 0; i < call->num_inputs; ++i) inputs[i] = call->inputs[i]->data;
      for (int i = 0; i < varying_count; ++i) inputs[varying[i]] = row(i);
    });
  };

  if (is_one_line) {
    const Schedule& schedule = schedule_for(uniform, 0);
    const auto run_range = [&](int64_t begin, int64_t end, int /*worker*/) {
      const auto start = [&](const OarlockTensor* x) {
        return data_of<char>(x) + begin * itemsize_of(*x);
      };
      run_line(schedule, start(&output), end - begin,
               [&](int i) { return start(call->inputs[varying[i]]); });
    };
    const int64_t grain = round_up(grain_for(cost_ * widest_ / 4), kBlockBytes / widest_);
    return size <= grain ? run_range(0, size, 0) : parallel_for(call, size, grain, run_range);
  }

  using Tiles = TiledLoop<kMostVarying>;
  Broadcast views[kMostVarying];
  Tiles::Tensors tensors{&output};
  for (int i = 0; i < varying_count; ++i) {
    tensors[1 + i] = views[i].of(*call->inputs[varying[i]], output);
  }
  Tiles tiles(tensors);
  const unsigned constants = tiles.repeated();
  uint64_t repeated = 0;
  for (int i = 0; i < varying_count; ++i) {
    repeated |= uint64_t{constants >> (1 + i) & 1} << varying[i];
  }
  const Schedule& schedule = schedule_for(uniform, repeated);
  tiles.run(call, cost_, constants, [&](void* line, const Tiles::Rows& rows, int64_t count) {
    run_line(schedule, line, count, [&](int i) { return rows[i]; });
  });
}

Program* program_for(const OarlockCall* call, bool (*build)(const OarlockCall*, Program&)) {
  struct Entry {
    std::vector<uint64_t> key;
    std::unique_ptr<Program> program;
  };
  thread_local std::unordered_multimap<uint64_t, Entry> cache_of_thread;  // By the key's hash.
  auto& cache = cache_of_thread;
  uint64_t hash = 0;
  size_t length = 0;
  for_each_word_of_key(call, [&](uint64_t word) {
    hash = (hash << 5 | hash >> 59) + word;
    ++length;
  });
  for (auto [found, end] = cache.equal_range(hash); found != end; ++found) {
    const Entry& entry = found->second;
    if (entry.key.size() != length) continue;
    const uint64_t* known = entry.key.data();
    uint64_t difference = 0;
    for_each_word_of_key(call, [&](uint64_t word) { difference |= word ^ *known++; });
    if (difference == 0) return entry.program.get();
  }
  Entry entry{{}, std::make_unique<Program>(call)};
  for_each_word_of_key(call, [&](uint64_t word) { entry.key.push_back(word); });
  if (!build(call, *entry.program)) entry.program.reset();
  if (cache.size() == kCachedPrograms) cache.clear();
  return cache.emplace(hash, std::move(entry))->second.program.get();
}

}  // namespace oarlock_cpu
