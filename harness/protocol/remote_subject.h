// The harness's side of docs/protocol.md: another program as a subject.
#ifndef LOCKSTEP_HARNESS_PROTOCOL_REMOTE_SUBJECT_H_
#define LOCKSTEP_HARNESS_PROTOCOL_REMOTE_SUBJECT_H_

#include <optional>
#include <set>
#include <string>

#include "base/json.h"
#include "harness/protocol/process.h"
#include "harness/subject/subject.h"
#include "reports/bench_row.h"

namespace lockstep {

inline constexpr int64_t kMostNamedLogits = 256;

// As many ids as may be named, from all over the vocabulary.
std::vector<int32_t> SampleOfIds(int64_t vocab);
// The entries of those ids in each row, or all of them if there are no ids.
std::vector<float> SelectLogits(std::span<const float> rows, int64_t vocab,
                                std::span<const int32_t> ids);

// What an engine does with the tokens of earlier feeds.
enum class EngineKind {
  kSequence,   // It keeps their state.
  kCacheless,  // It computes them again, and shows every position.
  kServer,     // It is sent them again, may find them in its prefix cache, and shows the last.
};
EngineKind KindOf(const std::set<std::string>& can);

// How to start an engine, and what all its processes share.
struct Launcher {
  Launcher(std::string command, std::optional<double> timeout, const Path& log_path)
      : command(std::move(command)), timeout(timeout), log(log_path) {}

  std::string command;
  std::optional<double> timeout;  // Seconds for a reply. By default it follows the engine's speed.
  Environment environment = ProcessEnvironment();
  std::function<void()> waiting = [] {};
  EngineLog log;
  HeldSignals signals;
  ScratchFolder scratch;
  Path exchange = scratch.path();  // The folder through which logits come.
  std::set<std::string> started;   // The commands that have answered an `open`.
  double slowest_seconds = 0;      // For a token in a layer.
};

// The engine answered with an error.
class EngineRefused : public InputError {
 public:
  using InputError::InputError;
};

// The engine's command is unusable, as when its program or its script does not exist.
class EngineMissing : public InputError {
 public:
  using InputError::InputError;
};

// An error in a reply is an EngineRefused, and worse trouble an EngineBroke. Either is a
// ResourceError instead if the machine lacks the memory or the disk space for the request.
class RemoteSubject final : public Subject {
 public:
  // Without `peer`, it starts the launcher's command.
  RemoteSubject(Launcher& launcher, const Path& folder, const Config& config,
                std::unique_ptr<Peer> peer = nullptr);
  RemoteSubject(Launcher& launcher, const Checkpoint& checkpoint,
                std::unique_ptr<Peer> peer = nullptr)
      : RemoteSubject(launcher, checkpoint.folder(), checkpoint.config(), std::move(peer)) {}

  // Another checkpoint, for an engine that offers 'reopen'.
  void Open(const Path& folder, const Config& config);

  const std::string& name() const { return name_; }
  int64_t max_context() const { return max_context_; }
  const std::set<std::string>& can() const { return can_; }

  EngineKind kind() const { return KindOf(can_); }

  // If the engine offers 'named_logits', later rows hold only the logits of these ids, and zeros in
  // between. With none, or too many, rows are whole.
  void NameLogits(std::vector<int32_t> ids);
  const std::vector<int32_t>& named_logits() const { return named_logits_; }
  // Of the tokens so far, those that the latest feed did not compute.
  int64_t reused() const { return reused_; }

  // What it tells of how it was built and how it runs, if anything.
  struct Build {
    std::string commit;
    std::string isa;
    int64_t threads = 0;
    bool exact = true;  // Unless it says that its arithmetic is not lockstep's.
  };
  const Build& build() const { return build_; }
  std::set<pid_t> Processes() const { return peer_->Descendants(); }
  // From each request to its reply, in all. Writing requests and reading logits are left out.
  double busy_seconds() const { return busy_seconds_; }

  // These give nothing, or 0, unless the engine offers them.
  struct Counters {
    Counts work;
    Counts committed_bytes;
  };
  Counters AskCounters();
  DeviceUse AskMemory();

  int64_t position() const override { return position_; }
  void Reset() override;
  // What the engine cannot do in one feed, it is given token by token.
  std::vector<float> Feed(std::span<const int32_t> tokens, Logits logits) override;
  int64_t Save(const Path& path) override;
  void Restore(const Path& path) override;
  std::optional<PromptResult> Prompt(std::span<const int32_t> tokens, const Logger& log) override;
  // Exactly `max_tokens` greedy tokens, with `on_logits`. No other option applies.
  std::optional<Generation> Generate(std::span<const int32_t> prompt,
                                     const GenerateOptions& options, const Logger& log) override;

 private:
  // `file_bytes` is about the most that the request may write or have needed on disk.
  Json Ask(const std::string& op, Json request, double seconds, int64_t file_bytes = 0);
  void Exchange(const std::string& request, double seconds, int64_t file_bytes);
  // Throws a ResourceError if `message`, or the state of the disk, shows a shortage.
  void ThrowIfShort(const std::string& message, int64_t file_bytes) const;
  int64_t SnapshotBytes(int64_t position) const;
  // For a request that ends at `end`, and writes this many rows of logits.
  std::vector<float> Compute(const std::string& op, Json request, std::span<const int32_t> tokens,
                             int64_t end, int64_t rows);
  std::vector<float> ReadLogits(const Path& path, int64_t rows) const;
  int64_t LogitBytes(int64_t rows) const { return rows == 0 ? 0 : 4 * rows * config_.vocab + 4096; }

  Launcher& launcher_;
  std::unique_ptr<Peer> peer_;
  Config config_;
  int64_t saved_position_ = 0;
  bool opening_ = false;
  bool has_fed_ = false;
  bool has_stepped_ = false;
  int64_t requests_ = 0;
  std::string name_;
  int64_t max_context_ = 0;
  std::set<std::string> can_;
  int64_t position_ = 0;
  std::vector<int32_t> named_logits_;
  int64_t reused_ = 0;
  Build build_;
  double busy_seconds_ = 0;
  Json reply_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_PROTOCOL_REMOTE_SUBJECT_H_
