// An engine for `lockstep check --engine`. Put your own in place of lockstep::Engine.
#include "engine/engine.h"
#include "lockstep_adapter.h"

namespace adapter = lockstep_adapter;

class MyEngine final : public adapter::Engine {
 public:
  explicit MyEngine(const std::string& folder) : model_(folder), sequence_(model_.NewSequence()) {}

  adapter::Facts Describe() const override {
    return {
        "my engine", model_.vocab(), model_.max_context(), {"blocks", "all_logits", "snapshots"}};
  }
  void Reset() override { sequence_.Reset(); }
  adapter::Logits Feed(const adapter::Tokens& tokens, bool all) override {
    return sequence_.Feed(tokens, all ? lockstep::Logits::kAll : lockstep::Logits::kLast);
  }
  void Save(const std::string& path) override { sequence_.Save(path); }
  void Restore(const std::string& path) override { sequence_.Restore(path); }

 private:
  lockstep::Engine model_;
  lockstep::Sequence sequence_;
};

int main() {
  return adapter::Serve(
      [](const std::string& folder) { return std::make_unique<MyEngine>(folder); });
}
