// fused_map, and fused_elementwise, which numbers its ops. A stage is whatever kernel the table has
// for its op, so no op is listed for fused_map. The core has checked the programs.
#include <charconv>
#include <string_view>

#include "kernels/activations.h"
#include "kernels/families.h"
#include "loops/conversion.h"
#include "loops/program.h"

namespace oarlock_cpu {
namespace {

// A stage may widen each operand, and narrow its result.
constexpr int kMostStages = 32;
static_assert(kMostStages * (kMaxInputs + 2) <= Program::kMostSteps);

struct NamedDType {
  std::string_view name;
  OarlockDType dtype;
};

template <class Matches>
NamedDType find_dtype(Matches matches) {
  NamedDType found{};
  AllTypes::for_each([&](auto type) {
    using T = typename decltype(type)::Tag;
    if (const NamedDType item{kDTypeName<T>, kDType<T>}; matches(item)) found = item;
  });
  return found;
}

OarlockDType dtype_named(std::string_view name) {
  return find_dtype([&](const NamedDType& item) { return item.name == name; }).dtype;
}

std::string_view name_of(OarlockDType dtype) {
  return find_dtype([&](const NamedDType& item) { return is_same_dtype(item.dtype, dtype); }).name;
}

const KernelTable& table_of(const OarlockCall* call) {
  return *static_cast<const KernelTable*>(call->user_data);
}

// Takes what comes before the first `separator`, or everything, off the front of `text`.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), first.size() + separator.size()));
  return first;
}

template <class Number>
bool read_number(std::string_view word, Number& number) {
  return std::from_chars(word.data(), word.data() + word.size(), number).ptr ==
         word.data() + word.size();
}

Program::Attribute attribute_from(std::string_view name, std::string_view word) {
  OarlockAttribute value{};
  value.size = sizeof value;
  if (word == "true" || word == "false") {
    value.kind = OARLOCK_ATTRIBUTE_BOOL;
    value.integer = int64_t{word == "true"};
  } else if (read_number(word, value.real)) {
    int64_t integer = 0;
    const bool is_int = read_number(word, integer);
    value.kind = is_int ? OARLOCK_ATTRIBUTE_INT : OARLOCK_ATTRIBUTE_FLOAT;
    value.integer = is_int ? integer : 0;
  }
  return {std::string(name), value};
}

// Turns the stages of fused_map into a program's steps.
class MapBuilder {
 public:
  MapBuilder(const OarlockCall* call, Program& program)
      : table_(table_of(call)), program_(program) {
    for (int i = 0; i < call->num_inputs; ++i) registers_.push_back({i});
  }

  // False if there is no kernel that can run it.
  bool add_stage(std::string_view text) {
    const std::string_view op = take_until(text, " ");
    const OarlockDType result = dtype_named(take_until(text, " "));
    std::vector<int> sources;
    std::vector<Program::Attribute> attributes;
    while (!text.empty()) {
      std::string_view word = take_until(text, " ");
      if (word.find('=') != std::string_view::npos) {
        const std::string_view name = take_until(word, "=");
        attributes.push_back(attribute_from(name, word));
      } else {
        sources.push_back(Program::kOmitted);
        if (word[0] == '%') read_number(word.substr(1), sources.back());
      }
    }

    const OarlockDType dtype = computed_in(sources);
    const OarlockKernel* kernel = table_.find(op, name_of(dtype));
    if (kernel == nullptr || kernel->decline != nullptr || sources.size() > kMaxInputs)
      return false;
    const bool widens = is_half(dtype) && op != "astype" && !computes_on_halves(*kernel);
    if (widens) kernel = table_.find(op, kDTypeName<float>);
    for (int& source : sources) {
      if (source == Program::kOmitted) continue;
      source = widens ? widened(registers_[source]) : registers_[source].value;
    }
    int value = 0;
    if (op == "astype") {
      value = convert(sources[0], result);
    } else if (widens && is_half(result)) {
      value = convert(program_.add(*kernel, sources, kDType<float>, std::move(attributes)), result);
    } else {
      value = program_.add(*kernel, sources, result, std::move(attributes));
    }
    registers_.push_back({value});
    return true;
  }

 private:
  struct Register {
    int value;
    int in_float32 = Program::kOmitted;
  };

  static bool computes_on_halves(const OarlockKernel& kernel) {
    return kernel.run == map_kernel && !static_cast<const Map*>(kernel.user_data)->takes_halves;
  }

  // The operands have one dtype, but for a condition.
  OarlockDType computed_in(const std::vector<int>& sources) const {
    for (const int source : sources) {
      if (source == Program::kOmitted) continue;
      const OarlockDType dtype = program_.dtype_of(registers_[source].value);
      if (dtype.code != OARLOCK_TYPE_BOOL) return dtype;
    }
    return kDType<Bool>;
  }

  int convert(int value, OarlockDType dtype) {
    const OarlockDType from = program_.dtype_of(value);
    if (is_same_dtype(from, dtype))
      return program_.add(*table_.find("clone", name_of(from)), {value}, dtype);
    return program_.add(conversion_map(from, dtype), {value}, dtype);
  }

  int widened(Register& source) {
    if (!is_half(program_.dtype_of(source.value))) return source.value;
    if (source.in_float32 == Program::kOmitted)
      source.in_float32 = convert(source.value, kDType<float>);
    return source.in_float32;
  }

  const KernelTable& table_;
  Program& program_;
  std::vector<Register> registers_;
};

bool build_map(const OarlockCall* call, Program& program) {
  MapBuilder builder(call, program);
  std::string_view text = attribute(call, "program").string;
  while (!text.empty()) {
    if (!builder.add_stage(take_until(text, "; "))) return false;
  }
  return true;
}

// The ops of fused_elementwise, by their numbers.
constexpr std::string_view kNumberedOps[] = {
    "add", "subtract",   "multiply", "divide", "maximum", "minimum", "negative", "abs",   "square",
    "pow", "reciprocal", "sqrt",     "rsqrt",  "exp",     "expm1",   "log",      "log1p", "sin",
    "cos", "tanh",       "sigmoid",  "erf",    "relu",    "gelu",    "gelu"};
constexpr int kBinaryOps = 6;
constexpr int kGeluTanh = 24;

template <class T>
bool build_numbered(const OarlockCall* call, Program& program) {
  const OarlockAttribute& stages = attribute(call, "stages");
  for (int64_t i = 0; i < stages.count; ++i) {
    const int64_t number = stages.integers[i];
    const std::string_view op = kNumberedOps[number];
    std::vector<int> operands{int(attribute(call, "first").integers[i])};
    if (number < kBinaryOps) operands.push_back(int(attribute(call, "second").integers[i]));
    // Each of these kernels holds a map, and that of gelu one for each form.
    const auto* maps = static_cast<const Map*>(table_of(call).find(op, kDTypeName<T>)->user_data);
    program.add(op == "pow" ? cube_map<T>() : maps[number == kGeluTanh ? 1 : 0], operands,
                kDType<T>);
  }
  return true;
}

template <auto Build>
int32_t run_program(const OarlockCall* call) {
  program_for(call, Build)->run(call);
  return OARLOCK_OK;
}

const char* decline_map(const OarlockCall* call) {
  if (const char* reason = Program::decline(call)) return reason;
  return program_for(call, build_map) != nullptr ? nullptr
                                                 : "it has no kernel for one of the stages";
}

}  // namespace

void add_fused_map(KernelTable& table) {
  WithHalves<Ordered>::for_each([&](auto type) {
    table.add("fused_map", kDTypeName<typename decltype(type)::Tag>, kMapFlags,
              run_program<build_map>, &table);
    table.kernels.back().decline = decline_map;
  });
  Floats::for_each([&](auto type) {
    using T = ElementOf<decltype(type)>;
    table.add("fused_elementwise", kDTypeName<T>, OARLOCK_KERNEL_STRIDED,
              run_program<build_numbered<T>>, &table);
    table.kernels.back().decline = Program::decline;
  });
}

}  // namespace oarlock_cpu
