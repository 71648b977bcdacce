// What the suites drive: the engine, the reference, or anything else that can be fed tokens.
#ifndef LOCKSTEP_HARNESS_SUBJECT_SUBJECT_H_
#define LOCKSTEP_HARNESS_SUBJECT_SUBJECT_H_

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/seams.h"
#include "model/checkpoint.h"
#include "model/state.h"
#include "reference/reference.h"

namespace lockstep {

// As the protocol and repro files spell them.
inline constexpr std::array<std::string_view, 3> kLogitsWords = {"none", "last", "all"};
constexpr std::string_view Name(Logits logits) { return kLogitsWords[static_cast<size_t>(logits)]; }

// How many sequences there are, and how many tokens a feed may take back.
struct SlotLimits {
  int64_t slots = 1;
  int64_t max_reject = 0;

  bool operator==(const SlotLimits&) const = default;
  SlotLimits Max(const SlotLimits& other) const {
    return {std::max(slots, other.slots), std::max(max_reject, other.max_reject)};
  }
};

inline constexpr SlotLimits kMostSlotLimits = {128, kMaxReject};

// A feed of one slot. Its last `reject` tokens are taken back after their logits were made.
struct SlotFeed {
  int64_t slot;
  std::span<const int32_t> tokens;
  Logits logits;
  int64_t reject = 0;
  Tap* tap = nullptr;
  bool in_batch = false;  // It goes the way of a batch even if it is alone.
};

// Sequences in numbered slots, each at position 0 when new. The calls are those of
// docs/protocol.md, and concern the selected slot, which is 0 at first.
class Subject {
 public:
  virtual ~Subject() = default;

  virtual int64_t position() const = 0;
  virtual void Reset() = 0;
  virtual std::vector<float> Feed(std::span<const int32_t> tokens, Logits logits) = 0;
  virtual int64_t Save(const Path& path) = 0;
  virtual void Restore(const Path& path) = 0;

  // For before any feed. Another process has been told its limits when it opened the checkpoint.
  virtual void Reserve(const SlotLimits& /*limits*/) {}
  virtual void Select(int64_t slot) = 0;
  // In one pass. Returns each one's logits.
  virtual std::vector<std::vector<float>> FeedBatch(std::span<const SlotFeed> feeds) = 0;
  virtual Draft MakeDraft(int32_t lead) = 0;

  // Extras. A subject that lacks one says so by nothing, or by false.
  virtual std::optional<PromptResult> Prompt(std::span<const int32_t> /*tokens*/,
                                             const Logger& /*log*/) {
    return std::nullopt;
  }
  virtual std::optional<Generation> Generate(std::span<const int32_t> /*prompt*/,
                                             const GenerateOptions& /*options*/,
                                             const Logger& /*log*/) {
    return std::nullopt;
  }
  virtual std::optional<State> ReadState() { return std::nullopt; }
  virtual bool WriteState(const State& /*state*/) { return false; }
  virtual std::map<std::string, int64_t> CommittedBytes() { return {}; }
  virtual std::optional<DeviceUse> UseOfDevice() { return std::nullopt; }
  // For replies in sequences of their own, on the same loaded model.
  virtual std::optional<Scheduler> NewScheduler() { return std::nullopt; }
  // Shows later feeds to `tap`, which may be null.
  virtual bool Watch(Tap* /*tap*/) { return false; }
};

// Passes everything on. A wrapper overrides what it cares about.
class SubjectWrapper : public Subject {
 public:
  explicit SubjectWrapper(std::unique_ptr<Subject> inner) : inner_(std::move(inner)) {}

  int64_t position() const override { return inner_->position(); }
  void Reset() override { inner_->Reset(); }
  std::vector<float> Feed(std::span<const int32_t> tokens, Logits logits) override {
    return inner_->Feed(tokens, logits);
  }
  int64_t Save(const Path& path) override { return inner_->Save(path); }
  void Restore(const Path& path) override { inner_->Restore(path); }
  void Reserve(const SlotLimits& limits) override { inner_->Reserve(limits); }
  void Select(int64_t slot) override { inner_->Select(slot); }
  std::vector<std::vector<float>> FeedBatch(std::span<const SlotFeed> feeds) override {
    return inner_->FeedBatch(feeds);
  }
  Draft MakeDraft(int32_t lead) override { return inner_->MakeDraft(lead); }
  std::optional<PromptResult> Prompt(std::span<const int32_t> tokens, const Logger& log) override {
    return inner_->Prompt(tokens, log);
  }
  std::optional<Generation> Generate(std::span<const int32_t> prompt,
                                     const GenerateOptions& options, const Logger& log) override {
    return inner_->Generate(prompt, options, log);
  }
  std::optional<State> ReadState() override { return inner_->ReadState(); }
  bool WriteState(const State& state) override { return inner_->WriteState(state); }
  std::map<std::string, int64_t> CommittedBytes() override { return inner_->CommittedBytes(); }
  std::optional<DeviceUse> UseOfDevice() override { return inner_->UseOfDevice(); }
  std::optional<Scheduler> NewScheduler() override { return inner_->NewScheduler(); }
  bool Watch(Tap* tap) override { return inner_->Watch(tap); }

 private:
  std::unique_ptr<Subject> inner_;
};

// A checkpoint, and which release of the code to run it with.
struct Model {
  std::string name;  // As the user gave it.
  std::shared_ptr<const Checkpoint> checkpoint;
  Revision revision = Revision::k1017;

  const Config& config() const { return checkpoint->config(); }
};

// A change of knobs makes a new subject, as it would start a new process.
using SubjectMaker = std::function<std::unique_ptr<Subject>(const Model&, const Knobs&)>;

// A preset's name, or an absolute path.
std::string PortableName(const Model& model);

// Writes toy, with the changes to its shape that the JSON object `shape` gives, into `folder`.
Model SyntheticModel(const std::string& shape, uint64_t seed, Revision revision,
                     const Path& folder);

// The same, but for lockstep's own arithmetic in this process, on the CPU.
Knobs OnThisCpu(Knobs knobs);
// Throws an InputError if the back end cannot be had. It asks in a child process, as CUDA does not
// survive a fork.
void DemandBackend(const Knobs& knobs);

// `name` is a preset or a folder. `tokenizer` gives a preset another vocabulary.
Model OpenModel(const std::string& name, Revision revision, const Knobs& knobs,
                const Path& tokenizer = {});

std::unique_ptr<Subject> EngineSubject(const Model& model, const Knobs& knobs,
                                       const Seams& seams = {});
// In float numerics it has no state to show or save.
std::unique_ptr<Subject> ReferenceSubject(const Model& model, const Knobs& knobs,
                                          Numerics numerics);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_SUBJECT_SUBJECT_H_
