// What the engine's tests share.
#ifndef LOCKSTEP_ENGINE_TEST_ENGINES_H_
#define LOCKSTEP_ENGINE_TEST_ENGINES_H_

#include <limits>

#include "engine/engine.h"
#include "engine/seams.h"
#include "model/random.h"
#include "model/state.h"
#include "model/test_models.h"

namespace lockstep {

inline Engine SmallEngine(const Knobs& knobs = {}, const Seams& seams = {}) {
  return {CheckpointOfShape("small"), knobs, Revision::k1017, seams};
}

inline std::vector<int32_t> SomeTokens(int64_t count, uint64_t seed = 0) {
  return Random(seed).Tokens(count, 300);
}

// Counts the bytes that an engine commits, and runs out of memory at `limit`.
struct MemoryLedger {
  int64_t committed = 0;
  int64_t limit = std::numeric_limits<int64_t>::max();

  Seams seams() {
    Seams seams;
    seams.backend = [this](std::unique_ptr<Backend> inner) {
      return std::make_unique<Counting>(std::move(inner), *this);
    };
    return seams;
  }

 private:
  class Counted final : public Memory {
   public:
    Counted(std::unique_ptr<Memory> inner, MemoryLedger& ledger)
        : inner_(std::move(inner)), ledger_(ledger) {}
    uint8_t* data() const override { return inner_->data(); }
    void Commit(int64_t bytes) override {
      if (bytes <= bytes_) return;
      if (ledger_.committed + bytes - bytes_ > ledger_.limit) Refuse("out of memory");
      inner_->Commit(bytes);
      ledger_.committed += bytes - bytes_;
      bytes_ = bytes;
    }

   private:
    std::unique_ptr<Memory> inner_;
    MemoryLedger& ledger_;
    int64_t bytes_ = 0;
  };

  class Counting final : public BackendWrapper {
   public:
    Counting(std::unique_ptr<Backend> inner, MemoryLedger& ledger)
        : BackendWrapper(std::move(inner)), ledger_(ledger) {}
    std::unique_ptr<Memory> Reserve(int64_t bytes) override {
      return std::make_unique<Counted>(BackendWrapper::Reserve(bytes), ledger_);
    }

   private:
    MemoryLedger& ledger_;
  };
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_TEST_ENGINES_H_
