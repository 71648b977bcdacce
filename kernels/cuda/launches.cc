#include "kernels/cuda/launches.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep::cuda {
namespace {

// An A100 has this many multiprocessors.
constexpr int64_t kLeastBlocks = 108;

int ThreadsFor(int64_t items) {
  return static_cast<int>(std::clamp<int64_t>(RoundUp(items, kWarp), kWarp, kMostThreads));
}

int64_t ElementsOf(const op::In& rows) { return rows.count * rows.width; }

template <typename T>
Launch TiledLaunch(ProductArgs args) {
  const int64_t experts = args.experts == nullptr ? 1 : args.bounds.count - 1;
  // Each expert may end in a tile that is not full.
  args.row_tiles = std::min((args.y.count + experts * (T::kRows - 1)) / T::kRows, args.y.count);
  return {T{args}, args.row_tiles * args.groups * DivideUp(args.y.width / args.groups, T::kOutputs),
          kMostThreads};
}

// For `rows` to a weight, on average.
Launch ProductLaunch(const ProductArgs& args, int64_t rows) {
  if (rows > kMostFewRows) return TiledLaunch<ManyRowsProduct>(args);
  const Launch usual =
      rows <= 1 ? TiledLaunch<OneRowProduct>(args) : TiledLaunch<FewRowsProduct>(args);
  // No sum may be split, so a few long ones can fill a GPU only with a block for each.
  const bool starves = usual.blocks < kLeastBlocks && args.weight.cols >= OneOutputProduct::kDepth;
  return starves ? TiledLaunch<OneOutputProduct>(args) : usual;
}

class LaunchPlanner {
 public:
  LaunchPlanner(int64_t multiprocessors, Scratch& scratch,
                const std::function<void(const Launch&)>& emit)
      : multiprocessors_(multiprocessors), scratch_(scratch), emit_(emit) {}

  void operator()(const op::Scatter& o) { emit_(ForElements(o, o.from.count * o.from.width)); }
  void operator()(const op::Pack& o) { emit_(ForElements(o, ElementsOf(o.from) / kRun)); }
  void operator()(const op::Unpack& o) { emit_(ForElements(o, ElementsOf(o.to))); }
  void operator()(const op::Quantise& o) { emit_(ForElements(o, ElementsOf(o.from) / kRun)); }
  void operator()(const op::Norm& o) { emit_({o, o.from.count, ThreadsFor(o.from.width / 4)}); }
  void operator()(const op::Turns& o) { emit_(ForElements(o, ElementsOf(o.turns) / 4)); }
  void operator()(const op::Rotate& o) {
    emit_(ForElements(o, ElementsOf(o.heads) / o.head_dim * (o.turns.width / 4)));
  }
  void operator()(const op::Embed& o) { emit_(ForElements(o, ElementsOf(o.stream))); }
  void operator()(const op::Read& o) { emit_(ForElements(o, ElementsOf(o.x))); }
  void operator()(const op::Pool& o) { emit_(ForElements(o, ElementsOf(o.averages))); }
  void operator()(const op::Swiglu& o) { emit_(ForElements(o, ElementsOf(o.a) / kRun)); }
  void operator()(const op::SumExperts& o) { emit_(ForElements(o, ElementsOf(o.y))); }
  void operator()(const op::AssignSlots& o) {
    emit_({o, o.bounds.count, ThreadsFor(o.chosen.count)});
  }
  void operator()(const op::AddEngram& o) {
    emit_({o, ElementsOf(o.gates), std::max(2 * kWarp, ThreadsFor(o.q_weight.cols / 4))});
  }

  void operator()(const op::Mix& o) {
    DemandFewCopies(o.copies);
    emit_({o, o.mixing.count, kWarp});
  }
  void operator()(const op::Write& o) {
    DemandFewCopies(o.reading.width);
    emit_(ForElements(o, ElementsOf(o.y)));
  }

  void operator()(const op::Product& o) {
    emit_(
        ProductLaunch({o.weight, nullptr, {}, o.groups, o.round, o.x, nullptr, o.y, 0}, o.y.count));
  }
  void operator()(const op::ExpertProduct& o) {
    if (o.bounds.count < 2) return;
    emit_(ProductLaunch({{}, o.weights, o.bounds, 1, true, o.x, o.x_index, o.y, 0},
                        o.y.count / (o.bounds.count - 1)));
  }

  void operator()(const op::Route& o) {
    const int64_t tokens = o.logits.count;
    emit_({RouteArgs{o, scratch_.Take<float>(tokens, o.logits.width),
                     scratch_.Take<uint64_t>(tokens, o.chosen.width + 1)},
           tokens, ThreadsFor(o.logits.width)});
  }

  void operator()(const op::Attend& o) {
    const int64_t heads = o.sinks.cols;
    const int64_t most_rows = o.window.count + o.picks.width;
    const int64_t batch = BatchOf(o.heads.count, heads * most_rows);
    const op::Out scores = scratch_.Take<float>(batch * heads, most_rows);
    for (int64_t first = 0; first < o.heads.count; first += batch) {
      const int64_t count = std::min(batch, o.heads.count - first);
      const op::Attend part{o.sinks,
                            o.window,
                            o.begin + first,
                            o.end + first,
                            o.compressed,
                            o.picks.From(first),
                            o.heads.From(first).First(count)};
      // Heads that share a block share its loads, but a few queries must first fill the GPU.
      const int64_t heads_each =
          heads < kLeastBlocks / 2 ? kAttendHeads : std::min<int64_t>(count, kAttendHeads);
      const int64_t groups = count * DivideUp(heads, heads_each);
      const int64_t row_parts =
          std::min(DivideUp(most_rows, kScoreRowsThreads), DivideUp(8 * multiprocessors_, groups));
      const int64_t channel_parts = DivideUp(o.window.width, kSumRowsThreads);
      emit_({ScoreRows{{part, scores, heads_each, row_parts}}, groups * row_parts,
             kScoreRowsThreads});
      emit_({SumRows{{part, scores, heads_each, channel_parts}}, groups * channel_parts,
             kSumRowsThreads});
    }
  }

  void operator()(const op::Pick& o) {
    const int64_t heads = o.head_weights.width;
    const int64_t groups = heads * o.key_dim / kGroup;
    // Room for the longest context, since the operation does not say where it is.
    const int64_t slots =
        o.mode == op::Pick::Candidates::kUse
            ? std::min(o.candidates.width * o.block_size, RoundUp(o.keys.count, o.block_size))
            : o.keys.count;
    const int64_t batch = BatchOf(o.picks.count, slots);
    PickArgs args{o,
                  scratch_.Take<QueryGroup>(batch, groups).data,
                  {},
                  scratch_.Take<uint64_t>(batch, std::max(o.picks.width, o.candidates.width) + 1),
                  0};
    args.scores = scratch_.Take<float>(batch, slots);
    for (int64_t first = 0; first < o.picks.count; first += batch) {
      const int64_t count = std::min(batch, o.picks.count - first);
      args.o = {o.queries.From(first * heads),
                o.head_weights.From(first),
                o.keys,
                o.key_dim,
                o.visible + first,
                o.mode,
                o.block_size,
                o.candidates.From(first),
                o.picks.From(first).First(count),
                o.margins.From(first)};
      args.blocks_per_query =
          std::min(DivideUp(8 * multiprocessors_, count), DivideUp(slots, kScoreThreads));
      emit_(ForElements(PrepareQueries{args}, count * groups));
      emit_({ScoreKeys{args}, count * args.blocks_per_query, kScoreThreads});
      emit_({SelectKeys{args}, count, ThreadsFor(4 * o.picks.width)});
    }
  }

 private:
  static void DemandFewCopies(int64_t copies) {
    if (copies > kMostCopies)
      Refuse("hc_mult is {}, and the CUDA back end takes at most {}", copies, kMostCopies);
  }

  // How many queries fit the scratch memory, with so many floats each.
  static int64_t BatchOf(int64_t queries, int64_t floats) {
    return std::max<int64_t>(std::min(queries, Scratch::kBudgetBytes / (4 * floats + 1)), 1);
  }

  int64_t multiprocessors_;
  Scratch& scratch_;
  const std::function<void(const Launch&)>& emit_;
};

}  // namespace

uint8_t* Scratch::TakeBytes(int64_t bytes) {
  const int64_t start = RoundUp(used_, 256);
  used_ = start + bytes;
  if (used_ > kReservedBytes)
    Refuse("out of memory: an operation needs {} bytes of scratch; lower DSV41_HC_PREFILL_CHUNK",
           used_);
  memory_->Commit(used_);
  return memory_->data() + start;
}

Launch ForElements(const Kernel& kernel, int64_t elements) {
  const int threads = ThreadsFor(elements);
  return {kernel, DivideUp(elements, threads), threads};
}

void PlanLaunches(const op::Op& operation, int64_t multiprocessors, Scratch& scratch,
                  const std::function<void(const Launch&)>& emit) {
  scratch.Clear();
  std::visit(LaunchPlanner(multiprocessors, scratch, emit), operation);
}

}  // namespace lockstep::cuda
