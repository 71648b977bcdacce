// What the tests of the prefix cache and of its store share.
#ifndef LOCKSTEP_ENGINE_TEST_STORES_H_
#define LOCKSTEP_ENGINE_TEST_STORES_H_

#include "engine/store/upkeep.h"
#include "engine/test_engines.h"

namespace lockstep {

// On the shape "least", which is quick over several of the store's pages, unless told otherwise.
class StoreTest : public testing::Test {
 protected:
  using Tokens = std::vector<int32_t>;

  StoreTest() {
    knobs_.prefix_cache_dir = scratch_.path() / "store";
    knobs_.threads = 1;
  }

  Sequence Start() const { return Engine(checkpoint_, knobs_, Revision::k1017, {}).NewSequence(); }

  // In a new engine, as after a restart. Holds it to a cold run, and returns the tokens reused.
  int64_t Ask(const Tokens& prompt) {
    log_.clear();
    Sequence sequence = Start();
    const PromptResult result =
        sequence.Prompt(prompt, [&](const std::string& line) { log_ += line + "\n"; });
    const auto& [logits, state] = Cold(prompt);
    EXPECT_EQ(result.logits, logits);
    EXPECT_TRUE(sequence.ReadState() == state);
    EXPECT_EQ(result.reused + result.computed, std::ssize(prompt));
    return result.reused;
  }

  const std::pair<std::vector<float>, State>& Cold(const Tokens& prompt) {
    auto& cold = cold_[{checkpoint_.get(), prompt}];
    if (cold.first.empty()) {
      Sequence sequence = Start();
      cold.first = sequence.Feed(prompt, Logits::kLast);
      cold.second = sequence.ReadState();
    }
    return cold;
  }

  static Tokens Branch(Tokens trunk, int64_t at, int64_t length, uint64_t seed) {
    const Tokens rest = SomeTokens(length - at, seed);
    trunk.resize(at);
    trunk.push_back(static_cast<int32_t>(300 + seed));
    trunk.insert(trunk.end(), rest.begin() + 1, rest.end());
    return trunk;
  }

  StoreFolder folder() const { return StoreFolder(knobs_); }

  std::map<Path, std::string> Files() const {
    std::map<Path, std::string> files;
    for (const auto& file : std::filesystem::directory_iterator(folder().path()))
      files[file.path()] = ContentOf(file.path());
    return files;
  }

  std::string Fsck() const {
    std::string text;
    for (const Damage& damage : FindDamage(folder(), folder().List())) text += damage.cause + "\n";
    return text;
  }

  ScratchFolder scratch_;
  Knobs knobs_;
  std::shared_ptr<const Checkpoint> checkpoint_ = CheckpointOfShape("least");
  std::string log_;

 private:
  std::map<std::pair<const Checkpoint*, Tokens>, std::pair<std::vector<float>, State>> cold_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_TEST_STORES_H_
