// A launch of a kernel, as plain data. The type of its one argument says which kernel it is. Grids
// and blocks have one dimension.
#ifndef LOCKSTEP_KERNELS_CUDA_LAUNCH_H_
#define LOCKSTEP_KERNELS_CUDA_LAUNCH_H_

#include <array>
#include <string_view>
#include <variant>

#include "kernels/ops.h"

namespace lockstep::cuda {

inline constexpr int kMostThreads = 256;
inline constexpr int kWarp = 32;
// The stream's copies are mixed in registers.
inline constexpr int64_t kMostCopies = 16;
// A thread that quantises takes this many values.
inline constexpr int64_t kRun = 8;

// A dense product or, with `experts`, that of each expert. A block has 16 threads, one for each
// partial sum, at each of up to 16 places. A place has kPlaceRows x kPlaceOutputs outputs.
struct ProductArgs {
  Matrix weight;
  const Matrix* experts;
  op::IdsIn bounds;
  int64_t groups;
  bool round;
  op::In x;
  op::Index x_index;
  op::Out y;
  int64_t row_tiles;  // For experts, as many as there could be.
};

template <int kDown, int kSideBySide, int kRowsEach, int kOutputsEach>
struct Tiled : ProductArgs {
  static constexpr int kPlaceRows = kRowsEach;
  static constexpr int kPlaceOutputs = kOutputsEach;
  static constexpr int kAcross = kSideBySide;
  static constexpr int kRows = kDown * kRowsEach;
  static constexpr int kOutputs = kAcross * kOutputsEach;
  static constexpr int kDepth = 4096 / kOutputs;  // Columns in shared memory at a time.
};
// For few outputs of many columns. All threads fetch, and only one place adds.
using OneOutputProduct = Tiled<1, 1, 1, 1>;
using OneRowProduct = Tiled<1, 16, 1, 1>;
using FewRowsProduct = Tiled<1, 16, 8, 2>;
using ManyRowsProduct = Tiled<4, 4, 8, 8>;
inline constexpr int64_t kMostFewRows = 16;

// Around cuBLAS, which takes bfloat16.
struct WeightsToBf16 {
  Matrix weight;
  int64_t first;
  Rows<uint16_t> to;
};
struct InputsToBf16 {
  op::In x;
  op::Index index;
  Rows<uint16_t> to;
};
struct RoundOutputs {
  op::Out y;
};

// Attention takes two kernels. A block has up to kAttendHeads heads of a query, and a part of the
// rows in the first kernel, or of the channels in the second.
inline constexpr int kAttendHeads = 4;
inline constexpr int kScoreRowsThreads = 64;
inline constexpr int kSumRowsThreads = 128;
struct AttendArgs {
  op::Attend o;
  op::Out scores;  // A row for each head of each query.
  int64_t heads_each;
  int64_t parts;
};
struct ScoreRows : AttendArgs {};
struct SumRows : AttendArgs {};

// One group of one head of an index query, as doubled e2m1 values.
struct alignas(16) QueryGroup {
  std::array<int32_t, kGroup / 4> words;
  float unit;    // A quarter of its scale.
  float weight;  // The head's.
};

// Picking takes three kernels. A slot is a key or, where candidates are used, a row of theirs.
struct PickArgs {
  op::Pick o;
  QueryGroup* groups;
  op::Out scores;  // By query and slot.
  Rows<uint64_t> lists;
  int64_t blocks_per_query;
};
inline constexpr int kScoreThreads = 128;
struct PrepareQueries : PickArgs {};
struct ScoreKeys : PickArgs {};
struct SelectKeys : PickArgs {};

struct RouteArgs {
  op::Route o;
  op::Out scores;
  Rows<uint64_t> lists;
};

using Kernel =
    std::variant<op::Scatter, op::Pack, op::Unpack, op::Quantise, op::Norm, op::Turns, op::Rotate,
                 OneOutputProduct, OneRowProduct, FewRowsProduct, ManyRowsProduct, WeightsToBf16,
                 InputsToBf16, RoundOutputs, op::Embed, op::Mix, op::Read, op::Write, op::AddEngram,
                 op::Pool, ScoreRows, SumRows, PrepareQueries, ScoreKeys, SelectKeys, RouteArgs,
                 op::AssignSlots, op::Swiglu, op::SumExperts>;
inline constexpr std::array<std::string_view, std::variant_size_v<Kernel>> kKernelNames = {
    "Scatter",       "Pack",           "Unpack",          "Quantise",
    "Norm",          "Turns",          "Rotate",          "OneOutputProduct",
    "OneRowProduct", "FewRowsProduct", "ManyRowsProduct", "WeightsToBf16",
    "InputsToBf16",  "RoundOutputs",   "Embed",           "Mix",
    "Read",          "Write",          "AddEngram",       "Pool",
    "ScoreRows",     "SumRows",        "PrepareQueries",  "ScoreKeys",
    "SelectKeys",    "Route",          "AssignSlots",     "Swiglu",
    "SumExperts"};
static_assert(!kKernelNames.back().empty());

struct Launch {
  Kernel kernel;
  int64_t blocks;
  int threads;  // Whole warps.
};

}  // namespace lockstep::cuda

#endif  // LOCKSTEP_KERNELS_CUDA_LAUNCH_H_
