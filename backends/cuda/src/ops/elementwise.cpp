// Each op names its formula in formulas.cuh.
#include "launch/map.h"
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

Table::Run plain_map(const Elementwise& item, const DType& dtype) {
  std::string input = (item.traits & kWraps) != 0 ? wrapping_type(dtype) : dtype.type;
  if ((item.traits & kOnBits) != 0) input = bits_type(dtype.itemsize);
  const std::string output = (item.traits & kGivesBool) != 0 ? "boolean" : input;
  if (item.inputs == 1) {
    return [kernel = map_kernel(item.formula, output, input)](const Job& job) {
      run_map(job, kernel, job.output(), {&job.input(0)});
    };
  }
  const int first = (item.traits & kSwapsOperands) != 0 ? 1 : 0;
  return [first, kernel = map_kernel(item.formula, output, input, input)](const Job& job) {
    run_map(job, kernel, job.output(), {&job.input(first), &job.input(1 - first)});
  };
}

Table::Run copy_input(const DType& dtype) {
  return [copier = Copier(dtype.itemsize)](const Job& job) {
    copier.copy(job, job.output(), job.input(0));
  };
}

Table::Run where(const DType& dtype) {
  const std::string bits = bits_type(dtype.itemsize);
  return [kernel = map_kernel("Where", bits, "boolean", bits, bits)](const Job& job) {
    run_map(job, kernel, job.output(), {&job.input(0), &job.input(1), &job.input(2)});
  };
}

Table::Run next_after(const DType& dtype) {
  const bool is_bfloat16 = std::string_view(dtype.name) == "bfloat16";
  const char* formula = dtype.itemsize == 8   ? "NextAfter<52>"
                        : dtype.itemsize == 4 ? "NextAfter<23>"
                        : is_bfloat16         ? "NextAfter<7>"
                                              : "NextAfter<10>";
  const std::string bits = bits_type(dtype.itemsize);
  return [kernel = map_kernel(formula, bits, bits, bits)](const Job& job) {
    run_map(job, kernel, job.output(), {&job.input(0), &job.input(1)});
  };
}

Table::Run clip(const DType& dtype) {
  const char* type = dtype.type;
  return [both = map_kernel("Clip", type, type, type, type),
          maximum = map_kernel("Maximum", type, type, type),
          minimum = map_kernel("Minimum", type, type, type)](const Job& job) {
    const OarlockTensor* x = &job.input(0);
    const OarlockTensor* low = job.optional(1);
    const OarlockTensor* high = job.optional(2);
    if (low != nullptr && high != nullptr) return run_map(job, both, job.output(), {x, low, high});
    if (low != nullptr) return run_map(job, maximum, job.output(), {x, low});
    run_map(job, minimum, job.output(), {x, high != nullptr ? high : x});
  };
}

Table::Run gelu(const DType& dtype) {
  return [exact = map_kernel("Gelu", dtype.type, dtype.type),
          approximate = map_kernel("GeluByTanh", dtype.type, dtype.type)](const Job& job) {
    run_map(job, job.attribute("approximate").integer != 0 ? approximate : exact, job.output(),
            {&job.input(0)});
  };
}

Table::Run astype(const DType& from) {
  std::vector<MapKernel> kernels;
  for (const DType& to : kDTypes) {
    if (to.kind == DType::kComplex) {
      const char* part = to.itemsize == 8 ? "f32" : "f64";
      kernels.push_back(map_kernel("Identity", instance("Complex", part), from.type));
    } else if (&to == &from) {
      kernels.push_back(map_kernel("Identity", bits_type(to.itemsize), bits_type(to.itemsize)));
    } else {
      // The sign matters to a float that saturates, and to an integer that widens.
      const bool wraps = from.kind != DType::kFloat;
      const bool ignores_sign =
          to.kind == DType::kBool || (to.kind != DType::kFloat && to.itemsize <= from.itemsize);
      kernels.push_back(map_kernel("Identity", wraps ? wrapping_type(to) : to.type,
                                   ignores_sign ? wrapping_type(from) : from.type));
    }
  }
  return [kernels](const Job& job) {
    run_map(job, kernels[position_of_dtype(job.output())], job.output(), {&job.input(0)});
  };
}

}  // namespace

void add_elementwise(Table& table) {
  for (const Elementwise& item : kElementwise) {
    const unsigned fallible = (item.traits & kFaultsOnIntegers) != 0 ? DType::kInteger : 0;
    const auto make = [&](const DType& dtype) { return plain_map(item, dtype); };
    table.add(item.op, item.dtypes & ~fallible, kMapFlags, make);
    table.add(item.op, item.dtypes & fallible, kMapFlags | Table::kMayFault, make);
  }
  for (const auto& [op, dtypes] : kCopies) table.add(op, dtypes, kMapFlags, copy_input);
  table.add("where", DType::kBool, kMapFlags, where);
  table.add("where", DType::kAny & ~DType::kBool, kMapFlags | OARLOCK_KERNEL_BOOL_BYTES, where);
  table.add("nextafter", DType::kFloat, kMapFlags, next_after);
  table.add("clip", DType::kReal, kMapFlags, clip);
  table.add("gelu", DType::kFloat, kMapFlags, gelu);
  table.add("astype", DType::kOrdered, OARLOCK_KERNEL_STRIDED, astype);
}

}  // namespace oarlock_cuda
