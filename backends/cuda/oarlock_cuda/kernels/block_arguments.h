// What the kernels of products, attention and rotary embedding take, as in arguments.h.
// Small values take whole words, so that the structs that are copied whole have no padding.
#pragma once

#include "arguments.h"

namespace oarlock_cuda {

// Floats whose dtype a kernel learns when it runs.
enum class FloatType : i64 { kFloat16, kBFloat16, kFloat32, kFloat64 };

struct Floats {
  const void* data;
  FloatType type;
  i64 itemsize;
};

// One for each of several tensors.
template <int Count>
struct Offsets {
  i64 of[Count];
};

constexpr int kMostAxes = 4;

// Axes along which several tensors are walked together, the innermost first.
template <int Count>
struct Axes {
  i64 rank;
  Divisor lengths[kMostAxes];
  Offsets<Count> strides[kMostAxes];
  Offsets<Count> start;
};

// Products.

// As `fused_linear` numbers them.
enum class Activation : i64 { kNone, kRelu, kGelu, kGeluByTanh };

// Makes `activation(sum + bias) + residual` of the sums of a product.
struct Epilogue {
  void* output;
  i64 row_stride;  // Of the output and the residual, whose rows are dense.
  const void* bias;
  i64 bias_stride;
  const void* residual;
  Activation activation;
};

constexpr int kFinishedPerThread = 4;

struct FinishArguments {
  const void* sums;  // In the type that is computed in. They may lie in the output.
  i64 row_stride;
  i64 count;
  Divisor columns;
  Epilogue epilogue;
};

constexpr int kProductTile = 16;

// For the products that cuBLAS does not take.
struct ProductArguments {
  struct Matrices {
    const void* data;
    i64 row_stride, column_stride;
  };
  Matrices x, y;
  Axes<3> batch;  // The third offset counts the output's rows.
  i64 rows, columns, depth;
  Divisor column_tiles, row_tiles;
  Epilogue epilogue;
};

// A run is this many neighbouring weights, which one thread reads.
constexpr int kWeightRun = 8;

// What gives the codes of few-bit weights their values. Both tables are [column][group].
struct Quantization {
  Floats scales;
  const u8* zero_points;
  Divisor runs_in_group;
  i64 groups;
  i64 bits;
};

constexpr int kThinRows = 4, kThinColumns = 4;  // A tile of the result.
constexpr int kThinWeights = 4;

// The columns of the weights and the rows of x are dense, aligned, and a whole number of runs.
struct ThinProductArguments {
  struct Weight {
    const void* data;
    i64 column_stride;  // In runs.
    i64 columns;
    i64 first_column, first_tile;  // In the result.
  };
  const void* x;
  i64 x_stride;
  i64 rows, runs;
  Weight weights[kThinWeights];
  i64 weight_count;
  Quantization quantization;
  Divisor row_tiles;
  i64 lane_bits;  // The threads that share a tile differ in this many low bits.
  Epilogue epilogue;
};

constexpr int kBandRuns = 4;  // Side by side, in the columns that a block takes.

// The rows of the weight are dense, aligned, and a whole number of runs.
struct BandedProductArguments {
  const float* x;
  i64 x_stride, x_step;
  const void* weight;
  i64 weight_stride;
  Divisor rows;
  i64 columns, depth;
  Epilogue epilogue;
};

struct DequantizeArguments {
  const void* codes;
  Quantization quantization;
  i64 first_group;
  void* output;
  i64 runs;
};

constexpr int kByteRun = 16;

// The rows of the input of a product of bytes, or the columns of its weight.
struct ByteLines {
  const u8* data;
  i64 count, stride, step;
  i64 is_signed;
  const u8* zero_points;
  i64 zero_point_stride;
  void* copy;
  Divisor padded_count;  // The lines of the copy.
};

struct SignedLinesArguments {
  ByteLines operands[2];
  i64 depth;
  Divisor runs;  // In a line of a copy.
};

struct FinishIntegersArguments {
  const u32* sums;  // The product of the copies.
  ByteLines x, weight;
  i64 depth;
  Divisor columns;
  const float* scale;
  i64 scale_stride;
  Epilogue epilogue;
};

// Attention.

constexpr int kKeyTile = 64;
constexpr int kFeatureChunk = 64;  // What shared memory holds at once.
constexpr int kFeatureTile = 2 * kFeatureChunk;
constexpr int kRowLanes = 16;  // The threads that share a row.

// A row is one query of one head, and a unit is the rows that read the same keys.
struct AttentionArguments {
  enum Tensor : u8 { kQuery, kKey, kValue, kMask, kFirstKey, kLastKey, kOutput, kTensors };
  enum ZeroRows : i64 { kNone, kHidden, kNan };

  struct Operand {
    Floats floats;
    i64 step;       // Along the last axis.
    i64 is_packed;  // Whether that axis is dense, and in aligned packs of four.
  };
  Operand query, key, value, mask;
  const i64* first_key;
  const i64* last_key;
  void* output;  // In the dtype of the query. Its offsets count rows.
  Axes<kTensors> units, rows;
  i64 row_count, keys, width, features;
  i64 key_stride, value_stride;
  Divisor row_tiles, feature_tiles;
  // Where the keys are split among blocks, each leaves for each row of the output its weighted sums
  // and then its highest score and its total weight: [row][split][features + 2].
  Divisor splits;
  float* partials;
  float scale, softcap, fill;
  ZeroRows zero_rows;
};

struct MergeArguments {
  const float* partials;
  void* output;
  i64 count, splits;
  Divisor features;
  FloatType type;
  AttentionArguments::ZeroRows zero_rows;
};

// Rotary embedding.

struct RotaryArguments {
  enum Tensor : u8 { kX, kCos, kSin, kOutput, kTensors };
  const void* inputs[kOutput];
  void* output;
  Axes<kTensors> pairs;        // Where the first element of each lies.
  Offsets<kTensors> partners;  // From there to the second.
  i64 count;
};

}  // namespace oarlock_cuda
