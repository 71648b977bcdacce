// The whole engine on wide, beside what the machine allows.

#include "bench/micro/side_by_side.h"
#include "bench/run_checks.h"
#include "harness/subject/provenance.h"
#include "harness/subject/work_counts.h"

namespace lockstep {
namespace {

// One engine, and the run that it is timed on.
class Timed {
 public:
  Timed(const Model& model, ExpectedResults& key, const RowLabel& label, Knobs knobs,
        int64_t threads, int64_t block)
      : config_(model.config()),
        key_(key),
        exercise_(key.InputFor(label, 0)),
        text_(exercise_.from_nothing() ? exercise_.Text() : exercise_.tokens) {
    knobs.threads = threads;
    knobs.chunk_tokens = block;
    engine_ = EngineSubject(model, knobs, Counting({}, work_));
  }

  // Its work is its tokens.
  TimedTask Enter() {
    const auto prepare = [this] {
      exercise_.from_nothing() ? engine_->Reset() : void(engine_->WriteState(key_.Base(exercise_)));
      *work_ = {};
    };
    return {[this] { logits_ = engine_->Feed(text_, exercise_.logits()); },
            static_cast<double>(text_.size()), prepare};
  }

  double MacsPerToken() const { return PerToken(work_->product_macs + work_->attention_macs); }
  double BytesPerToken() const { return PerToken(work_->weight_bytes); }

  bool WasRight() {
    Sample sample;
    CheckBits(config_, key_, exercise_, logits_, engine_->ReadState().value(), sample);
    return sample.outcome == Outcome::kRight;
  }

 private:
  double PerToken(int64_t count) const {
    return static_cast<double>(count) / static_cast<double>(work_->tokens);
  }

  const Config& config_;
  ExpectedResults& key_;
  RunInput exercise_;
  std::vector<int32_t> text_;
  std::shared_ptr<WorkCounts> work_ = std::make_shared<WorkCounts>();
  std::unique_ptr<Subject> engine_;
  std::vector<float> logits_;
};

struct Wide {
  explicit Wide(const Knobs& knobs)
      : model(OpenModel("wide", Revision::k1017, knobs)), key(model, Options(knobs), [] {}) {}

  static BenchOptions Options(const Knobs& knobs) {
    BenchOptions options{{}, {}, {}, {1024, 8}};
    options.knobs = knobs;
    return options;
  }

  Model model;
  ExpectedResults key;
};

// On one thread beside the machine's limits, and on two beside one.
bool RaceWide(benchmark::State& state, const Knobs& knobs, const RowLabel& label, int64_t block) {
  Wide wide(knobs);
  Timed one(wide.model, wide.key, label, knobs, 1, block);
  Timed two(wide.model, wide.key, label, knobs, 2, block);
  const std::vector<double> rates =
      TimeSideBySide(state, {one.Enter(), ProductPeak(IsaOf(knobs)), two.Enter(), Bandwidth()});
  const double allowed = std::min(rates[1] / one.MacsPerToken(),
                                  block == 1 ? rates[3] / one.BytesPerToken() : HUGE_VAL);
  state.counters = {{"tok/s", rates[0]},

                    {"two_threads", rates[2] / rates[0]}};
  ReportShare(state, block == 1 ? "of_allowed" : "of_peak", rates[0] / allowed);
  return one.WasRight() && two.WasRight();
}

bool RaceReplay(benchmark::State& state, const Knobs& knobs) {
  Wide wide(knobs);
  const RowLabel label{RowKind::kPrefill, 0, 4096, true};
  Timed blocks(wide.model, wide.key, label, knobs, knobs.threads, 512);
  Timed whole(wide.model, wide.key, label, knobs, knobs.threads, Knobs().chunk_tokens);
  const std::vector<double> rates = TimeSideBySide(state, {blocks.Enter(), whole.Enter()});
  state.counters = {{"tok/s", rates[0]}, {"of_one_feed", rates[0] / rates[1]}};
  return blocks.WasRight() && whole.WasRight();
}

}  // namespace

void AddEngineComparisons(const Knobs& knobs) {
  AddComparison("wide/prefill", 3, [=](benchmark::State& state) {
    return RaceWide(state, knobs, {RowKind::kPrefill, 0, 512}, Knobs().chunk_tokens);
  });
  AddComparison("wide/decode", 7, [=](benchmark::State& state) {
    return RaceWide(state, knobs, {RowKind::kDecode, 0, 4096, true}, 1);
  });
  AddComparison("wide/replay", 3,
                [=](benchmark::State& state) { return RaceReplay(state, knobs); });
}

}  // namespace lockstep
