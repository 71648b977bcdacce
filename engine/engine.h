// The engine's public interface.
//
//   lockstep::Engine engine("path/to/checkpoint");
//   lockstep::Sequence sequence = engine.NewSequence();
//   std::vector<float> logits = sequence.Feed(tokens, lockstep::Logits::kLast);
//
// Results have the same bits however the tokens are split into feeds, whatever runs beside them
// or was rolled back, and whatever the knobs, as long as they are exact().
// Bad input throws a lockstep::InputError, whose what() is one line, and changes nothing.
#ifndef LOCKSTEP_ENGINE_ENGINE_H_
#define LOCKSTEP_ENGINE_ENGINE_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "engine/knobs.h"
#include "engine/sampling.h"
#include "kernels/device_use.h"
#include "model/draft.h"
#include "model/revision.h"

namespace lockstep {

class Checkpoint;  // model/checkpoint.h
struct Seams;      // engine/seams.h
struct State;      // model/state.h
class Tap;         // model/tap.h
class Runtime;

// The positions of a feed whose logits are wanted. The fewer, the more work is left out.
enum class Logits { kNone, kLast, kAll };

constexpr int64_t LogitRows(Logits logits, int64_t tokens) {
  return logits == Logits::kAll ? tokens : logits == Logits::kLast ? 1 : 0;
}

// The most tokens that a sequence can be made able to take back.
inline constexpr int64_t kMaxReject = 64;

// Is given the prefix cache's log, a line at a time and without line ends.
using Logger = std::function<void(const std::string&)>;

struct PromptResult {
  std::vector<float> logits;  // Of the last token.
  int64_t reused = 0;         // Tokens whose state came from the store.
  int64_t computed = 0;       // Tokens that went through the model.
};

// A reply ends at a stop token, at max_tokens or the end of the context, or when it is told to.
enum class Ending { kStop, kLength, kCancelled };
constexpr const char* Name(Ending ending) {
  return ending == Ending::kStop ? "stop" : ending == Ending::kLength ? "length" : "cancelled";
}

struct Generation {
  std::vector<int32_t> tokens;  // Without the stop token.
  Ending finish = Ending::kLength;
  std::optional<int32_t> stop_token;
  int64_t reused = 0;  // This and the next count tokens of the prompt.
  int64_t computed = 0;
  int64_t drafted = 0;  // Guesses of the draft head that were verified, and those that stayed.
  int64_t accepted = 0;

  double acceptance_rate() const {
    return drafted == 0 ? 0 : static_cast<double>(accepted) / static_cast<double>(drafted);
  }
};

struct GenerateOptions {
  int64_t max_tokens = 64;
  Sampling sampling{};
  std::optional<std::vector<int32_t>> stop_tokens{};  // By default, eos_token_id of config.json.
  // Is shown the reply so far: after the lookup in the cache, each block of the prompt and each new
  // token. It cancels by returning false; a prompt then still runs on to its next whole state.
  std::function<bool(const Generation&)> progress{};
  // Is shown the logits that each token is chosen from, a stop token too.
  std::function<void(std::span<const float>)> on_logits{};
  // The prefix cache serves a prompt only from earlier prompts with the same salt.
  std::string cache_salt{};
};

// One text's state. It keeps its engine's model alive. One thread may use it at a time.
class Sequence {
 public:
  Sequence(Sequence&& other) noexcept;
  Sequence& operator=(Sequence&& other) noexcept;
  ~Sequence();

  // The number of tokens so far.
  int64_t position() const;

  // Appends one or more tokens, and returns a row of vocab() logits for each wanted position.
  std::vector<float> Feed(std::span<const int32_t> tokens, Logits logits, Tap* tap = nullptr);

  // Takes back the last tokens of the latest feed, which must have had Logits::kAll, and leaves
  // exactly the state of those that stay. At most max_reject() of a feed can be taken back.
  void Rollback(int64_t count);
  int64_t max_reject() const;

  // The draft head's greedy guesses for the tokens after `lead`, which is the next token and is not
  // fed. No state changes.
  Draft MakeDraft(int32_t lead);

  // Replaces the sequence by a whole prompt, through the prefix cache that the knobs describe.
  // Trouble with the store is logged, and costs only time.
  PromptResult Prompt(std::span<const int32_t> tokens, const Logger& log = nullptr);

  // Takes the prompt as Prompt() does, and answers it. The tokens do not depend on what the cache
  // held, or on drafts. The sequence is left at position() tokens along the prompt and the reply.
  Generation Generate(std::span<const int32_t> prompt, const GenerateOptions& options,
                      const Logger& log = nullptr);

  void Reset();

  // The file appears whole or not at all. Returns its size.
  int64_t Save(const std::filesystem::path& path) const;
  // Takes a snapshot of the same weights and revision, over any state.
  void Restore(const std::filesystem::path& path);

  State ReadState() const;
  void WriteState(const State& state);
  // The memory that is set aside for each kind of piece of the state, by its name.
  std::map<std::string, int64_t> CommittedBytes() const;

 private:
  friend class Engine;
  struct Impl;
  Sequence(std::shared_ptr<Runtime> runtime, int64_t max_reject);

  std::unique_ptr<Impl> impl_;
};

// The arguments of Sequence::Feed().
struct BatchEntry {
  Sequence* sequence;
  std::span<const int32_t> tokens;
  Logits logits;
  Tap* tap = nullptr;
};

// A loaded model, for any number of sequences on any threads. Their blocks take turns. A process
// that has made one on a GPU cannot use CUDA in a child that it forks.
class Engine {
 public:
  // Maps the checkpoint and reads no weights. The environment plays no part; see ReadKnobs().
  explicit Engine(const std::filesystem::path& folder, const Knobs& knobs = {},
                  Revision revision = Revision::k1017);
  Engine(std::shared_ptr<const Checkpoint> checkpoint, const Knobs& knobs, Revision revision,
         const Seams& seams);

  int64_t vocab() const;
  int64_t max_context() const;
  // The guesses in a draft. 0 if the checkpoint has no whole draft head.
  int64_t draft_length() const;

  Sequence NewSequence() const;
  // It can take back that many tokens, or draft_length() if that is more.
  Sequence NewSequenceWithRollback(int64_t max_reject) const;

  // Feeds different sequences in one pass, or in several if their tokens exceed the chunk size.
  // Returns each entry's logits.
  std::vector<std::vector<float>> FeedBatch(std::span<const BatchEntry> entries) const;

  // Nothing on the CPU.
  std::optional<DeviceUse> UseOfDevice() const;

 private:
  friend class Scheduler;
  std::shared_ptr<Runtime> runtime_;
};

// Answers many prompts with continuous batching, each as Sequence::Generate() would. One thread may
// use it at a time, and the callbacks are called from Step() and may not use it.
class Scheduler {
 public:
  explicit Scheduler(const Engine& engine);
  Scheduler(Scheduler&& other) noexcept;
  Scheduler& operator=(Scheduler&& other) noexcept;
  ~Scheduler();

  // The reply, or its error, is ready after some later Step().
  std::future<Generation> Add(std::vector<int32_t> prompt, GenerateOptions options,
                              Logger log = nullptr);
  // Takes a step in every reply, perhaps beside a block of a prompt. False once none is left.
  bool Step();

 private:
  friend class Sequence;
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_ENGINE_H_
