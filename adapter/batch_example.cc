// Like example.cc, with several sequences, rollback and drafts.
#include "engine/engine.h"
#include "lockstep_adapter.h"

namespace adapter = lockstep_adapter;

class MyBatchEngine final : public adapter::Engine {
 public:
  explicit MyBatchEngine(const std::string& folder) : model_(folder) {}

  adapter::Facts Describe() const override {
    std::vector<std::string> can = {"blocks", "all_logits", "slots", "ragged", "rollback"};
    if (model_.draft_length() > 0) can.emplace_back("drafts");
    return {"my engine", model_.vocab(), model_.max_context(), can};
  }
  adapter::Limits Reserve(const adapter::Limits& wanted) override {
    const int64_t max_reject = std::min(wanted.max_reject, lockstep::kMaxReject);
    for (int64_t i = 0; i < wanted.slots; ++i)
      sequences_.push_back(model_.NewSequenceWithRollback(max_reject));
    return {wanted.slots, max_reject};
  }
  void Select(int64_t slot) override { slot_ = slot; }
  void Reset() override { sequences_[slot_].Reset(); }
  adapter::Logits Feed(const adapter::Tokens& tokens, bool all) override {
    return FeedBatch({{slot_, tokens, all}}).front();
  }
  std::vector<adapter::Logits> FeedBatch(const std::vector<adapter::BatchEntry>& entries) override {
    std::vector<lockstep::BatchEntry> own;
    own.reserve(entries.size());
    for (const auto& [slot, tokens, all] : entries)
      own.push_back(
          {&sequences_[slot], tokens, all ? lockstep::Logits::kAll : lockstep::Logits::kLast});
    return model_.FeedBatch(own);
  }
  void Rollback(int64_t count) override { sequences_[slot_].Rollback(count); }
  adapter::Draft MakeDraft(int32_t lead) override {
    const lockstep::Draft draft = sequences_[slot_].MakeDraft(lead);
    return {draft.tokens, draft.confidence, draft.logits};
  }

 private:
  lockstep::Engine model_;
  std::vector<lockstep::Sequence> sequences_;
  int64_t slot_ = 0;
};

int main() {
  return adapter::Serve(
      [](const std::string& folder) { return std::make_unique<MyBatchEngine>(folder); });
}
