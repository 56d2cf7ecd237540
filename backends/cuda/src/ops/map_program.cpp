#include "ops/map_program.h"

#include <charconv>
#include <mutex>
#include <sstream>
#include <unordered_map>

#include "ops/elementwise.h"

namespace oarlock_cuda {
namespace {

// Each holds registers for its packs. A plan gives no more.
constexpr int kMostVaryingOperands = 8;
// Up to this many, uniform operands are loaded as the others are, so that one kernel serves both.
constexpr int kFewOperands = 4;

// All that a program's source depends on, which is no length or stride.
struct MapSignature {
  std::string program;
  std::vector<const DType*> dtypes;
  u64 uniform_operands = 0;
};

class MapWriter {
 public:
  explicit MapWriter(const MapSignature& signature) : registers_(signature.dtypes) {
    formula_.uniform_inputs = signature.uniform_operands;
    for (size_t i = 0; i < registers_.size(); ++i)
      add_input(bits_type(registers_[i]->itemsize), register_name(i));
  }

  // False if there is no formula for it, or no room for its attributes.
  bool add_stage(const std::string& text) {
    std::istringstream words(text);
    std::string op, result_name;
    words >> op >> result_name;
    std::vector<std::string> operands;
    std::vector<bool> are_given;
    const DType* dtype = nullptr;  // That of the last operand, since a condition is the first.
    bool is_variant = false;
    for (std::string word; words >> word;) {
      const std::string value = word.substr(word.find('=') + 1);
      are_given.push_back(value != "none");
      if (word[0] == '%') {
        const size_t source = std::stoul(word.substr(1));
        operands.push_back(register_name(source));
        dtype = registers_[source];
      } else if (value == "true" || value == "false") {
        is_variant = value == "true";
      } else if (value != "none") {
        if (formula_.inputs.size() == kMostMapInputs) return false;
        operands.push_back(add_number(value));
      }
    }
    if (op == "clip") op = op_for_clip(are_given[1], are_given[2]);
    const DType& result = dtype_named(result_name);
    const std::optional<Formula> stage =
        op == "astype" ? conversion_formula(*dtype, result) : formula_of(op, *dtype, is_variant);
    if (!stage) return false;
    if (stage->swaps_inputs) std::swap(operands[0], operands[1]);
    body_ += "    const auto " + register_name(registers_.size()) + " = stage<" + stage->name +
             ", " + stage->output + ", " + joined(stage->inputs) + ">(alarm, " + joined(operands) +
             ");\n";
    registers_.push_back(&result);
    return true;
  }

  MapProgram finish() {
    const std::string members = "  auto operator()(" + joined(parameters_) + ") const {\n" + body_ +
                                "    return " + register_name(registers_.size() - 1) +
                                ";\n  }\n  const Alarm& alarm;\n";
    formula_.name = "Fused" + std::to_string(std::hash<std::string>()(members));
    // Kernels that share it may be compiled together.
    const std::string guard = "HAS_" + formula_.name;
    formula_.definition = "#ifndef " + guard + "\n#define " + guard +
                          "\nnamespace oarlock_cuda {\nstruct " + formula_.name + " {\n" + members +
                          "};\n}\n#endif\n";
    formula_.output = bits_type(registers_.back()->itemsize);
    return {MapKernel(formula_), numbers_};
  }

 private:
  static std::string register_name(size_t number) { return "r" + std::to_string(number); }

  void add_input(const std::string& type, const std::string& name) {
    formula_.inputs.push_back(type);
    parameters_.push_back(type + " " + name);
  }

  std::string add_number(const std::string& text) {
    std::string name = "number" + std::to_string(numbers_.size());
    std::from_chars(text.data(), text.data() + text.size(), numbers_.emplace_back());
    formula_.uniform_inputs |= u64{1} << formula_.inputs.size();
    add_input("f64", name);
    return name;
  }

  std::vector<const DType*> registers_;
  std::vector<std::string> parameters_;
  std::vector<double> numbers_;
  std::string body_;
  Formula formula_;
};

std::optional<MapProgram> write_program(const MapSignature& signature) {
  MapWriter writer(signature);
  std::istringstream stages(signature.program);
  for (std::string stage; std::getline(stages, stage, ';');) {
    if (!writer.add_stage(stage)) return std::nullopt;
  }
  return writer.finish();
}

// An axis of length 1 keeps its stride, so this does not change with the lengths.
bool is_uniform_operand(const OarlockTensor& x) {
  return is_on_host(x) ||
         std::all_of(x.strides, x.strides + x.ndim, [](int64_t stride) { return stride == 0; });
}

// Requires at most kMostMapInputs operands.
const std::optional<MapProgram>& find_program(const OarlockCall& call) {
  static auto* programs = new std::unordered_map<std::string, std::optional<MapProgram>>;
  static std::mutex lock;
  MapSignature signature{attribute_of(call, "program").string, {}};
  std::string key = signature.program + ';';
  for (int i = 0; i < call.num_inputs; ++i) {
    const size_t position = position_of_dtype(*call.inputs[i]);
    const bool is_uniform = call.num_inputs > kFewOperands && is_uniform_operand(*call.inputs[i]);
    signature.dtypes.push_back(&kDTypes[position]);
    signature.uniform_operands |= u64{is_uniform} << i;
    key += char((is_uniform ? 'A' : 'a') + position);
  }
  const std::lock_guard guard(lock);
  const auto found = programs->find(key);
  return found != programs->end() ? found->second
                                  : programs->emplace(key, write_program(signature)).first->second;
}

}  // namespace

const char* decline_program(const OarlockCall* call) {
  const auto varying =
      std::count_if(call->inputs, call->inputs + call->num_inputs,
                    [](const OarlockTensor* x) { return !is_uniform_operand(*x); });
  if (call->num_inputs > kMostMapInputs || varying > kMostVaryingOperands)
    return "it has too many operands";
  return find_program(*call) ? nullptr : "a stage has no kernel, or there are too many attributes";
}

const MapProgram& program_of(const OarlockCall& call) { return required(find_program(call)); }

MapProgram example_program(const std::string& program, const std::vector<std::string>& dtypes,
                           u64 uniform_operands) {
  MapSignature signature{program, {}, uniform_operands};
  for (const std::string& name : dtypes) signature.dtypes.push_back(&dtype_named(name));
  return required(write_program(signature));
}

}  // namespace oarlock_cuda
