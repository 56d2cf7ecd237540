// Each op names its formula in formulas.cuh.
#include "ops/elementwise.h"

#include <array>

#include "ops/families.h"

namespace oarlock_cuda {
namespace {

enum Traits : uint8_t {
  kWraps = 1,  // Signed integers share the kernel of the unsigned ones.
  kGivesBool = 2,
  kSwapsOperands = 4,
  kFaultsOnIntegers = 8,
  kOnBits = 16,
};

struct Elementwise {
  const char* op;
  const char* formula;
  int inputs;
  unsigned dtypes;
  unsigned traits = 0;
  const char* variant = nullptr;  // The formula where its bool attribute is true.
  int numbers = 0;                // How many float attributes it has.
};

constexpr unsigned kBitwise = DType::kInteger | DType::kBool;

constexpr Elementwise kElementwise[] = {
    {"add", "Add", 2, DType::kOrdered, kWraps},
    {"subtract", "Subtract", 2, DType::kReal, kWraps},
    {"multiply", "Multiply", 2, DType::kOrdered, kWraps},
    {"divide", "Divide", 2, DType::kFloat},
    {"floor_divide", "FloorDivide", 2, DType::kReal, kFaultsOnIntegers},
    {"remainder", "Remainder", 2, DType::kReal, kFaultsOnIntegers},
    {"pow", "Pow", 2, DType::kReal, kFaultsOnIntegers},
    {"maximum", "Maximum", 2, DType::kOrdered},
    {"minimum", "Minimum", 2, DType::kOrdered},
    {"negative", "Negative", 1, DType::kReal, kWraps},
    {"abs", "Abs", 1, DType::kSigned | DType::kFloat},
    {"sign", "Sign", 1, DType::kReal},
    {"square", "Square", 1, DType::kReal, kWraps},
    {"reciprocal", "Reciprocal", 1, DType::kFloat},
    {"copysign", "CopySign", 2, DType::kFloat, kOnBits},
    {"floor", "Floor", 1, DType::kFloat},
    {"ceil", "Ceil", 1, DType::kFloat},
    {"trunc", "Trunc", 1, DType::kFloat},
    {"round", "Round", 1, DType::kFloat},

    {"sqrt", "Sqrt", 1, DType::kFloat},
    {"rsqrt", "Rsqrt", 1, DType::kFloat},
    {"exp", "Exp", 1, DType::kFloat},
    {"expm1", "Expm1", 1, DType::kFloat},
    {"log", "Log", 1, DType::kFloat},
    {"log1p", "Log1p", 1, DType::kFloat},
    {"log2", "Log2", 1, DType::kFloat},
    {"log10", "Log10", 1, DType::kFloat},
    {"sin", "Sin", 1, DType::kFloat},
    {"cos", "Cos", 1, DType::kFloat},
    {"tan", "Tan", 1, DType::kFloat},
    {"asin", "Asin", 1, DType::kFloat},
    {"acos", "Acos", 1, DType::kFloat},
    {"atan", "Atan", 1, DType::kFloat},
    {"atan2", "Atan2", 2, DType::kFloat},
    {"sinh", "Sinh", 1, DType::kFloat},
    {"cosh", "Cosh", 1, DType::kFloat},
    {"tanh", "Tanh", 1, DType::kFloat},
    {"asinh", "Asinh", 1, DType::kFloat},
    {"acosh", "Acosh", 1, DType::kFloat},
    {"atanh", "Atanh", 1, DType::kFloat},
    {"hypot", "Hypot", 2, DType::kFloat},
    {"logaddexp", "LogAddExp", 2, DType::kFloat},
    {"erf", "Erf", 1, DType::kFloat},
    {"sigmoid", "Sigmoid", 1, DType::kFloat},
    {"silu", "Silu", 1, DType::kFloat},
    {"hardswish", "HardSwish", 1, DType::kFloat},
    {"relu", "Relu", 1, DType::kSigned | DType::kFloat},
    {"gelu", "Gelu", 1, DType::kFloat, 0, "GeluByTanh"},
    {"hardsigmoid", "HardSigmoid", 1, DType::kFloat, 0, nullptr, 2},
    {"relu_grad", "ReluGrad", 2, DType::kFloat},
    {"gelu_grad", "GeluGrad", 2, DType::kFloat, 0, "GeluByTanhGrad"},
    {"scaled_add", "ScaledSum", 2, DType::kFloat, 0, "ScaledSumOfSquare", 2},
    {"adam_step", "AdamUpdate", 3, DType::kFloat, 0, nullptr, 3},

    {"equal", "Equal", 2, DType::kOrdered, kGivesBool | kWraps},
    {"not_equal", "NotEqual", 2, DType::kOrdered, kGivesBool | kWraps},
    {"less", "Less", 2, DType::kOrdered, kGivesBool},
    {"less_equal", "LessEqual", 2, DType::kOrdered, kGivesBool},
    {"greater", "Less", 2, DType::kOrdered, kGivesBool | kSwapsOperands},
    {"greater_equal", "LessEqual", 2, DType::kOrdered, kGivesBool | kSwapsOperands},
    {"isnan", "IsNan", 1, DType::kFloat, kGivesBool},
    {"isinf", "IsInf", 1, DType::kFloat, kGivesBool},
    {"isfinite", "IsFinite", 1, DType::kFloat, kGivesBool},
    {"signbit", "SignBit", 1, DType::kFloat, kGivesBool | kOnBits},
    {"logical_and", "And", 2, DType::kBool},
    {"logical_or", "Or", 2, DType::kBool},
    {"logical_xor", "Xor", 2, DType::kBool},
    {"logical_not", "Not", 1, DType::kBool},
    {"bitwise_and", "And", 2, kBitwise, kWraps},
    {"bitwise_or", "Or", 2, kBitwise, kWraps},
    {"bitwise_xor", "Xor", 2, kBitwise, kWraps},
    {"bitwise_invert", "Invert", 1, DType::kInteger, kWraps},
    {"bitwise_invert", "Not", 1, DType::kBool},
    {"bitwise_left_shift", "LeftShift", 2, DType::kInteger, kWraps},
    {"bitwise_right_shift", "RightShift", 2, DType::kInteger},
};

// The ops, and their dtypes, that come to a copy.
constexpr std::pair<const char*, unsigned> kCopies[] = {
    {"clone", DType::kAny},
    {"full", DType::kAny},
    {"positive", DType::kReal | DType::kComplex},
    {"conj", DType::kReal},
    {"abs", DType::kUnsigned | DType::kBool},
    {"relu", DType::kUnsigned},
    {"floor", DType::kInteger},
    {"ceil", DType::kInteger},
    {"trunc", DType::kInteger},
    {"round", DType::kInteger},
};

Formula listed_formula(const Elementwise& item, const DType& dtype, bool is_variant) {
  std::string input = (item.traits & kWraps) != 0 ? wrapping_type(dtype) : dtype.type;
  if ((item.traits & kOnBits) != 0) input = bits_type(dtype.itemsize);
  Formula formula{is_variant ? item.variant : item.formula,
                  (item.traits & kGivesBool) != 0 ? "boolean" : input,
                  std::vector(item.inputs, input)};
  formula.inputs.resize(item.inputs + item.numbers, "f64");
  formula.uniform_inputs = ((u64{1} << item.numbers) - 1) << item.inputs;
  formula.swaps_inputs = (item.traits & kSwapsOperands) != 0;
  return formula;
}

const char* next_after_formula(const DType& dtype) {
  if (dtype.itemsize > 2) return dtype.itemsize == 8 ? "NextAfter<52>" : "NextAfter<23>";
  return dtype.code == OARLOCK_TYPE_BFLOAT ? "NextAfter<7>" : "NextAfter<10>";
}

Table::Run plain_map(const Formula& plain, const Formula& variant) {
  return [kernels = std::array{MapKernel(plain), MapKernel(variant)}](const Job& job) {
    MapInputs inputs;
    const int swaps = kernels[0].formula().swaps_inputs ? 1 : 0;
    for (int i = 0; i < job.call.num_inputs; ++i) inputs.add(job.input(i ^ swaps));
    bool is_variant = false;
    for (int i = 0; i < job.call.num_attributes; ++i) {
      const OarlockAttribute& attribute = *job.call.attributes[i];
      if (attribute.kind == OARLOCK_ATTRIBUTE_BOOL) {
        is_variant = attribute.integer != 0;
      } else {
        inputs.add(attribute.real);
      }
    }
    run_map(job, kernels[is_variant ? 1 : 0], job.output(), inputs);
  };
}

Table::Run copy_input(const DType& dtype) {
  return [copier = Copier(dtype.itemsize)](const Job& job) {
    copier.copy(job, job.output(), job.input(0));
  };
}

Table::Run clip(const DType& dtype) {
  std::vector<MapKernel> kernels;
  kernels.reserve(4);
  for (int given = 0; given < 4; ++given)
    kernels.emplace_back(required(formula_of(op_for_clip(given & 1, given & 2), dtype)));
  return [kernels](const Job& job) {
    MapInputs inputs{&job.input(0)};
    int given = 0;
    for (const int bound : {1, 2}) {
      if (job.optional(bound) == nullptr) continue;
      inputs.add(job.input(bound));
      given |= bound;
    }
    run_map(job, kernels[given], job.output(), inputs);
  };
}

Table::Run astype(const DType& from) {
  std::vector<MapKernel> kernels;
  for (const DType& to : kDTypes) kernels.emplace_back(conversion_formula(from, to));
  return [kernels](const Job& job) {
    run_map(job, kernels[position_of_dtype(job.output())], job.output(), {&job.input(0)});
  };
}

}  // namespace

std::optional<Formula> formula_of(std::string_view op, const DType& dtype, bool is_variant) {
  for (const Elementwise& item : kElementwise) {
    if (item.op == op && (item.dtypes & dtype.kind) != 0)
      return listed_formula(item, dtype, is_variant && item.variant != nullptr);
  }
  const std::string bits = bits_type(dtype.itemsize);
  for (const auto& [name, dtypes] : kCopies) {
    if (name == op && (dtypes & dtype.kind) != 0) return Formula{"Identity", bits, {bits}};
  }
  if (op == "where") return Formula{"Where", bits, {"boolean", bits, bits}};
  if (op == "nextafter") return Formula{next_after_formula(dtype), bits, {bits, bits}};
  if (op == "clip") return Formula{"Clip", dtype.type, {dtype.type, dtype.type, dtype.type}};
  return std::nullopt;
}

Formula conversion_formula(const DType& from, const DType& to) {
  if (to.kind == DType::kComplex)
    return {"Identity", instance("Complex", to.itemsize == 8 ? "f32" : "f64"), {from.type}};
  if (&to == &from) return required(formula_of("clone", to));
  // The sign matters to a float that saturates, and to an integer that widens.
  const bool wraps = from.kind != DType::kFloat;
  const bool ignores_sign =
      to.kind == DType::kBool || (to.kind != DType::kFloat && to.itemsize <= from.itemsize);
  return {"Identity",
          wraps ? wrapping_type(to) : to.type,
          {ignores_sign ? wrapping_type(from) : from.type}};
}

const char* op_for_clip(bool has_low, bool has_high) {
  if (has_low) return has_high ? "clip" : "maximum";
  return has_high ? "minimum" : "clone";
}

void add_elementwise(Table& table) {
  const auto add = [&](const char* op, unsigned dtypes, uint32_t more_flags) {
    table.add(op, dtypes, kMapFlags | more_flags, [&](const DType& dtype) {
      return plain_map(required(formula_of(op, dtype)), required(formula_of(op, dtype, true)));
    });
  };
  for (const Elementwise& item : kElementwise) {
    const unsigned fallible = (item.traits & kFaultsOnIntegers) != 0 ? DType::kInteger : 0;
    add(item.op, item.dtypes & ~fallible, 0);
    add(item.op, item.dtypes & fallible, Table::kMayFault);
  }
  add("where", DType::kBool, 0);
  add("where", DType::kAny & ~DType::kBool, OARLOCK_KERNEL_BOOL_BYTES);
  add("nextafter", DType::kFloat, 0);
  for (const auto& [op, dtypes] : kCopies) table.add(op, dtypes, kMapFlags, copy_input);
  table.add("clip", DType::kReal, kMapFlags, clip);
  table.add("astype", DType::kOrdered, OARLOCK_KERNEL_STRIDED, astype);
}

}  // namespace oarlock_cuda
