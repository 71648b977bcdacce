#include "harness/subject/subject.h"

#include "base/json.h"
#include "base/supervisor.h"
#include "engine/runtime.h"
#include "engine/snapshot.h"
#include "model/fingerprint.h"
#include "model/presets.h"
#include "model/synth.h"

namespace lockstep {
namespace {

class OnEngine final : public Subject {
 public:
  explicit OnEngine(Engine engine) : engine_(std::move(engine)), sequence_(&InSlot(0)) {}

  int64_t position() const override { return sequence_->position(); }
  void Reset() override { sequence_->Reset(); }
  std::vector<float> Feed(std::span<const int32_t> tokens, Logits logits) override {
    return sequence_->Feed(tokens, logits, tap_);
  }
  int64_t Save(const Path& path) override { return sequence_->Save(path); }
  void Restore(const Path& path) override { sequence_->Restore(path); }

  void Reserve(const SlotLimits& limits) override {
    max_reject_ = limits.max_reject;
    if (sequence_->max_reject() >= max_reject_) return;
    sequences_.clear();
    Select(0);
  }
  void Select(int64_t slot) override { sequence_ = &InSlot(slot); }
  std::vector<std::vector<float>> FeedBatch(std::span<const SlotFeed> feeds) override {
    std::vector<BatchEntry> entries;
    entries.reserve(feeds.size());
    for (const SlotFeed& feed : feeds)
      entries.push_back({&InSlot(feed.slot), feed.tokens, feed.logits, feed.tap});
    std::vector<std::vector<float>> logits = engine_.FeedBatch(entries);
    for (const SlotFeed& feed : feeds) {
      if (feed.reject > 0) InSlot(feed.slot).Rollback(feed.reject);
    }
    return logits;
  }
  Draft MakeDraft(int32_t lead) override { return sequence_->MakeDraft(lead); }

  std::optional<PromptResult> Prompt(std::span<const int32_t> tokens, const Logger& log) override {
    return sequence_->Prompt(tokens, log);
  }
  std::optional<Generation> Generate(std::span<const int32_t> prompt,
                                     const GenerateOptions& options, const Logger& log) override {
    return sequence_->Generate(prompt, options, log);
  }
  std::optional<State> ReadState() override { return sequence_->ReadState(); }
  bool WriteState(const State& state) override {
    sequence_->WriteState(state);
    return true;
  }
  std::map<std::string, int64_t> CommittedBytes() override { return sequence_->CommittedBytes(); }
  std::optional<DeviceUse> UseOfDevice() override { return engine_.UseOfDevice(); }
  std::optional<Scheduler> NewScheduler() override { return Scheduler(engine_); }
  bool Watch(Tap* tap) override {
    tap_ = tap;
    return true;
  }

 private:
  // A slot takes no memory until it is used.
  Sequence& InSlot(int64_t slot) {
    if (!sequences_.contains(slot))
      sequences_.emplace(slot, engine_.NewSequenceWithRollback(max_reject_));
    return sequences_.at(slot);
  }

  Engine engine_;
  int64_t max_reject_ = 0;
  std::map<int64_t, Sequence> sequences_;
  Sequence* sequence_;
  Tap* tap_ = nullptr;
};

class OnReference final : public Subject {
 public:
  OnReference(Model model, Path cache, Numerics numerics)
      : model_(std::move(model)), cache_(std::move(cache)), numerics_(numerics) {
    Select(0);
  }

  int64_t position() const override { return reference().position(); }
  void Reset() override { WriteState(PlantedState(model_.config(), 0, 0)); }

  std::vector<float> Feed(std::span<const int32_t> tokens, Logits logits) override {
    CheckBlock(model_.config(), position(), tokens);
    std::vector<float> rows;
    for (const int32_t token : tokens) {
      const std::vector<float> row = reference().Step(token, tap_);
      if (logits != Logits::kAll) rows.clear();
      if (logits != Logits::kNone) rows.insert(rows.end(), row.begin(), row.end());
    }
    return rows;
  }

  void Select(int64_t slot) override {
    slot_ = slot;
    if (!references_.contains(slot)) Reset();
  }
  std::vector<std::vector<float>> FeedBatch(std::span<const SlotFeed> feeds) override {
    const int64_t selected = slot_;
    std::vector<std::vector<float>> logits;
    for (const SlotFeed& feed : feeds) {
      Select(feed.slot);
      logits.push_back(Feed(feed.tokens, feed.logits));
      reference().GoBackTo(position() - feed.reject);
    }
    Select(selected);
    return logits;
  }
  Draft MakeDraft(int32_t lead) override { return reference().DraftAt(position(), lead); }

  int64_t Save(const Path& path) override {
    const SnapshotOwner owner = Owner();
    return WriteSnapshot(path, owner, reference().StateAt(position()));
  }

  void Restore(const Path& path) override {
    WriteState(SnapshotReader(path, Owner(), model_.config()).Read());
  }

  std::optional<State> ReadState() override {
    if (numerics_ == Numerics::kFloat) return std::nullopt;
    return reference().StateAt(position());
  }
  bool WriteState(const State& state) override {
    references_[slot_] = Reference::Make(*model_.checkpoint, model_.revision, numerics_, state);
    return true;
  }
  bool Watch(Tap* tap) override {
    tap_ = tap;
    return true;
  }

 private:
  Reference& reference() const { return *references_.at(slot_); }
  SnapshotOwner Owner() const {
    if (numerics_ == Numerics::kFloat) Refuse("there are no snapshots in float numerics");
    return {Fingerprint(*model_.checkpoint, cache_), model_.revision,
            DraftFingerprint(*model_.checkpoint, cache_)};
  }

  Model model_;
  Path cache_;
  Numerics numerics_;
  std::map<int64_t, std::unique_ptr<Reference>> references_;
  int64_t slot_ = 0;
  Tap* tap_ = nullptr;
};

}  // namespace

std::string PortableName(const Model& model) {
  return IsPreset(model.name) ? model.name
                              : std::filesystem::absolute(model.name).lexically_normal().string();
}

Model SyntheticModel(const std::string& shape, uint64_t seed, Revision revision,
                     const Path& folder) {
  Json whole = PresetShape("toy");
  const Json changes = ParseJson(shape, "the shape");
  for (const auto& change : changes.items()) {
    if (!whole.contains(change.key()))
      Refuse("the shape: '{}' is not a key of toy's text_config", Excerpt(change.key()));
  }
  whole.update(changes);
  WriteSynthetic(whole, seed, folder);
  return {"toy", std::make_shared<const Checkpoint>(folder), revision};
}

Knobs OnThisCpu(Knobs knobs) {
  knobs.backend = Knobs().backend;
  knobs.gemm = Knobs().gemm;
  knobs.shards = Knobs().shards;
  knobs.relay.clear();
  return knobs;
}

void DemandBackend(const Knobs& knobs) {
  const auto attempt = [&](size_t /*job*/, Heartbeat& /*heartbeat*/) {
    MakeBackend(knobs);
    return std::vector<uint8_t>();
  };
  Supervise(
      {attempt, [](size_t /*job*/, const JobOutcome& /*outcome*/) { return false; }, nullptr, 1});
}

Model OpenModel(const std::string& name, Revision revision, const Knobs& knobs,
                const Path& tokenizer) {
  return {name, std::make_shared<const Checkpoint>(ModelFolder(name, knobs.cache_dir, tokenizer)),
          revision};
}

std::unique_ptr<Subject> EngineSubject(const Model& model, const Knobs& knobs, const Seams& seams) {
  return std::make_unique<OnEngine>(Engine(model.checkpoint, knobs, model.revision, seams));
}

std::unique_ptr<Subject> ReferenceSubject(const Model& model, const Knobs& knobs,
                                          Numerics numerics) {
  return std::make_unique<OnReference>(model, knobs.cache_dir, numerics);
}

}  // namespace lockstep
