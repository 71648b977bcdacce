// Faults that make an engine look faster than it is.

#include "faults/faults.h"

namespace lockstep {
namespace {

// It launches a block and returns, as a GPU does, but nothing waits for the end before the next.
class EarlyClock final : public BackendWrapper {
 public:
  using BackendWrapper::BackendWrapper;

  std::unique_ptr<Memory> Reserve(int64_t bytes) override {
    return std::make_unique<InUse>(BackendWrapper::Reserve(bytes), *this);
  }
  void Upload(Bytes host, void* to) override {
    Finish();
    BackendWrapper::Upload(host, to);
  }
  void Run(const op::Op& operation) override { launched_.push_back(operation); }

 private:
  class InUse final : public Memory {
   public:
    InUse(std::unique_ptr<Memory> inner, EarlyClock& backend)
        : inner_(std::move(inner)), backend_(backend) {}
    ~InUse() override { backend_.Finish(); }
    uint8_t* data() const override { return inner_->data(); }
    void Commit(int64_t bytes) override { inner_->Commit(bytes); }

   private:
    std::unique_ptr<Memory> inner_;
    EarlyClock& backend_;
  };

  void Finish() {
    for (const op::Op& operation : std::exchange(launched_, {})) BackendWrapper::Run(operation);
  }

  std::vector<op::Op> launched_;
};

class ReusedAsComputed final : public SubjectWrapper {
 public:
  using SubjectWrapper::SubjectWrapper;

  std::optional<PromptResult> Prompt(std::span<const int32_t> tokens, const Logger& log) override {
    std::optional<PromptResult> result = SubjectWrapper::Prompt(tokens, log);
    if (result) result->computed += std::exchange(result->reused, 0);
    return result;
  }
};

}  // namespace

std::vector<Fault> BenchFaults() {
  const auto early = [](const Config& /*config*/, const Knobs& /*knobs*/) {
    Seams seams;
    seams.backend = [](std::unique_ptr<Backend> inner) {
      return std::make_unique<EarlyClock>(std::move(inner));
    };
    return seams;
  };
  const auto sound = [](const Config& /*config*/, const Knobs& /*knobs*/) { return Seams(); };
  const auto boasting = [](std::unique_ptr<Subject> inner) {
    return std::make_unique<ReusedAsComputed>(std::move(inner));
  };
  return {
      {"early-clock", "the back end returns before the work is done", early, std::identity(), true},
      {"reused-as-computed", "tokens from the prefix cache are reported as computed", sound,
       boasting, true}};
}

}  // namespace lockstep
