// What each kernel takes: one struct, passed by value. The launch code includes this file too, so
// the two sides cannot disagree. Lengths, strides and offsets count elements.
#pragma once

namespace oarlock_cuda {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

// Every launch is a one-dimensional grid of blocks of this size.
constexpr int kThreadBits = 8;
constexpr int kThreads = 1 << kThreadBits;
// The widest load.
constexpr int kPackBytes = 16;

// One element of any dtype, in its low bytes.
struct alignas(16) Bits128 {
  u64 low, high;
};

// Divides a number below 2**63 by multiplying: (high half of n * multiplier, plus n) >> shift.
struct Divisor {
  i64 value;
  u64 multiplier;
  i64 shift;
};

// Records the first bad value that a kernel met. A device assert would poison the context.
struct Fault {
  enum Kind : u32 { kNone, kBadIndex, kZeroDivisor, kNegativePower };
  u32 kind;
  u32 op;
  i64 index;
  i64 length;
};

struct Alarm {
  Fault* fault;
  u64 op;
};

// Elementwise.

constexpr int kMapRank = 6;
constexpr int kMostMapInputs = 40;
constexpr int kMapPacks = 2;  // For each thread: one keeps too few bytes in flight.

struct MapOperand {
  Bits128 scalar;  // One from the host, if `data` is null.
  void* data;
  i64 strides[kMapRank];  // The innermost axis first.
};

// The inputs come last, so that a launch can fill the longest form and pass the start of it.
template <int Inputs>
struct MapArguments {
  i64 count;
  i32 rank;
  // Whether each operand is aligned and dense, or else constant or gathered, over each pack.
  i32 is_packed;
  Divisor lengths[kMapRank - 1];
  Alarm alarm;
  MapOperand output;
  MapOperand inputs[Inputs];
};

constexpr int kTransposeTile = 64;

// The source is dense from row to row, and the target from column to column.
struct TransposeArguments {
  struct Axis {
    Divisor length;
    i64 source_stride, target_stride;
  };
  const void* source;
  void* target;
  i64 rows, columns;
  i64 column_stride;  // The source's.
  i64 row_stride;     // The target's.
  Divisor row_tiles, column_tiles;
  i64 batch_rank;
  Axis batch[kMapRank - 2];
};

// Work along an axis.

// A tensor as `count` lines, and how threads share them. Line `l` starts at
// `l / inner * outer_stride + l % inner * inner_stride`. The threads of one line, its lanes, differ
// in `lane_bits` bits of their number, from bit `lane_shift` on. A block takes one chunk of its
// lines.
struct Lines {
  i64 count;
  i64 length;
  Divisor inner;
  i64 outer_stride;
  i64 inner_stride;
  i64 step;
  i64 chunk_length;
  u32 chunks;
  u32 blocks_per_chunk;
  i32 lane_shift;
  i32 lane_bits;
};

constexpr int kLargestState = 32;  // In bytes.
constexpr int kPacksPerLane = 4;   // Loaded at once, by a reduction.

// States are laid out as [outer][chunk][inner].
struct ReduceArguments {
  Lines lines;
  const void* input;
  void* output;
  double divisor;
  bool reads_states;
  bool writes_states;
  bool widens;  // Whether an integer result has 64 bits.
  bool takes_root;
};

template <int Inputs>
struct MapReduceArguments {
  ReduceArguments reduce;
  MapArguments<Inputs> map;
};

constexpr int kScanRun = 8;

struct ScanArguments {
  Lines lines;
  const void* input;
  void* output;
  const void* totals;  // The state of each chunk, if there are several.
  bool widens;
  bool is_packed;
};

constexpr int kCachedPerLane = 16;

struct NormaliseArguments {
  Lines lines;
  const void* input;
  const void* other;  // A second input, for the ops that have one.
  void* output;
  const void* weight;
  const void* bias;
  void* states;  // One for each chunk, if a line has several.
  double epsilon;
  bool writes_states;
};

// Sorting. The input is contiguous, as [outer][length][inner]; entries are [line][length].

constexpr int kSortTileBits = 11;
constexpr int kSortTile = 1 << kSortTileBits;

struct SortArguments {
  const void* input;
  const void* source;  // Entries. Null while they are still to be made from the input.
  void* target;        // Entries, or the op's result.
  i64 lines;
  Divisor length;
  Divisor inner;
  Divisor tiles;    // In one line.
  Divisor results;  // In one line.
  i64 kept_length;  // The entries in a line, once its tiles are sorted.
  i64 run;          // The length of the sorted runs that tiles end with, and a merge starts from.
  i64 limit;        // For indices: the length of the axis that they point into.
  Alarm alarm;
  i32 segment_bits;  // Short lines share a tile, each padded to this power of two.
  i32 kept;          // How many of a segment's first entries are wanted.
  bool descending;
  bool gives_positions;
};

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kRadixTileBytes = 1 << 15;

struct RadixArguments {
  const void* source;  // Entries.
  void* target;
  u32* counts;  // As [line][digit][tile].
  i64 length;
  Divisor tiles;  // In one line.
  i64 shift;      // Of the digit, in a key.
};

struct SearchArguments {
  const void* sorted;
  const void* values;
  i64* output;
  i64 length;
  i64 count;
  bool counts_ties;
};

// Indexing. A unit is as many bytes as a thread copies.

struct GatherArguments {
  const void* input;
  const i64* indices;
  void* output;
  i64 count;
  Divisor width;  // The units in a slice.
  Divisor chosen;
  i64 length;
  Alarm alarm;
};

struct IndexAddArguments {
  const void* entries;  // The sorted indices.
  const void* values;
  void* output;
  i64 count;
  Divisor width;
  Divisor chosen;
  i64 length;
};

struct IndexCopyArguments {
  struct Axis {
    Divisor length;  // The values'.
    i64 value_stride, output_stride;
  };
  const void* entries;  // The sorted indices, or null if they are few.
  const i64* indices;
  i64 index_stride;
  const void* values;
  void* output;
  i64 count;
  i64 length;
  i32 rank;
  i32 indexed;  // Among the axes.
  Alarm alarm;
  Axis axes[kMapRank];  // The innermost first.
};

constexpr int kConcatParts = 16;

struct ConcatArguments {
  const void* parts[kConcatParts];
  i64 starts[kConcatParts + 1];  // In units, along a row.
  void* output;
  i64 count;
  Divisor width;
  i64 output_width;
};

// Creation.

constexpr int kProgressionRun = 4;

struct ProgressionArguments {
  void* output;
  i64 count;
  double start, step, last;
  u64 integer_start, integer_step;
  bool has_last;
};

struct EyeArguments {
  Bits128 one;
  void* output;
  i64 count;
  Divisor columns;
  i64 diagonal;
};

struct RandomArguments {
  struct Counter {
    const u64* data;  // Null for a scalar from the host.
    u64 value;
  };
  Counter seed, draw;
  void* output;
  i64 count;
  u64 low, span;
};

}  // namespace oarlock_cuda
