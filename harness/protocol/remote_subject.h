// The harness's side of docs/protocol.md: another program as a subject.
#ifndef LOCKSTEP_HARNESS_PROTOCOL_REMOTE_SUBJECT_H_
#define LOCKSTEP_HARNESS_PROTOCOL_REMOTE_SUBJECT_H_

#include <optional>
#include <set>
#include <string>

#include "base/json.h"
#include "harness/protocol/named_logits.h"
#include "harness/protocol/process.h"
#include "harness/subject/subject.h"
#include "reports/bench_row.h"

namespace lockstep {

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

// For exactly `count` greedy tokens.
struct ReplyRequest {
  std::span<const int32_t> prompt;
  int64_t count;
};

struct GreedyReply {
  Generation generation;
  std::vector<float> logits;  // A row for each token.
};

// An error in a reply is an EngineRefused, and worse trouble an EngineBroke. Either is a
// ResourceError instead if the machine lacks the memory or the disk space for the request.
class RemoteSubject final : public Subject {
 public:
  // Without `peer`, it starts the launcher's command.
  RemoteSubject(Launcher& launcher, const Path& folder, const Config& config,
                const SlotLimits& limits = {}, std::unique_ptr<Peer> peer = nullptr);
  RemoteSubject(Launcher& launcher, const Checkpoint& checkpoint,
                std::unique_ptr<Peer> peer = nullptr)
      : RemoteSubject(launcher, checkpoint.folder(), checkpoint.config(), {}, std::move(peer)) {}

  // Another checkpoint, for an engine that offers 'reopen'.
  void Open(const Path& folder, const Config& config, const SlotLimits& limits = {});

  const std::string& name() const { return name_; }
  int64_t max_context() const { return max_context_; }
  const std::set<std::string>& can() const { return can_; }
  // Never more than was asked for.
  const SlotLimits& granted() const { return granted_; }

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

  int64_t position() const override { return positions_.at(slot_); }
  void Reset() override;
  // What the engine cannot do in one feed, it is given token by token.
  std::vector<float> Feed(std::span<const int32_t> tokens, Logits logits) override;
  int64_t Save(const Path& path) override;
  void Restore(const Path& path) override;
  void Select(int64_t slot) override;
  // A single entry is sent as a feed.
  std::vector<std::vector<float>> FeedBatch(std::span<const SlotFeed> feeds) override;
  Draft MakeDraft(int32_t lead) override;
  std::optional<PromptResult> Prompt(std::span<const int32_t> tokens, const Logger& log) override;
  // For an engine that offers 'generate'. A few run at a time, and the next starts as one ends.
  std::vector<GreedyReply> GenerateAll(std::span<const ReplyRequest> requests);

 private:
  // `file_bytes` is about the most that the request may write or have needed on disk.
  Json Ask(const std::string& op, Json request, double seconds, int64_t file_bytes = 0);
  Json AskToOpen(const Json& request);
  // Gives the request an id, and returns its line.
  std::string LineOf(const std::string& op, Json request);
  // Sends the lines, and waits for the reply to any request that is still open.
  Json Exchange(const std::string& lines, double seconds, int64_t file_bytes);
  void AwaitReply(const std::string& lines, double seconds, int64_t file_bytes);
  // The selected slot, unless that is 0.
  Json InSlot(Json request) const;
  // Throws a ResourceError if `message`, or the state of the disk, shows a shortage.
  void ThrowIfShort(const std::string& message, int64_t file_bytes) const;
  int64_t SnapshotBytes(int64_t position) const;
  // The fields of a request that computes, and writes this many rows of logits to `out`.
  Json WithTokens(Json request, std::span<const int32_t> tokens, int64_t rows,
                  const Path& out) const;
  double WorkOf(int64_t count, int64_t end) const;
  double TimeoutFor(double work, bool is_step);
  GreedyReply ReadReply(const ReplyRequest& request, const Path& out) const;
  // For a request that ends at `end`, and writes this many rows of logits.
  std::vector<float> Compute(const std::string& op, Json request, std::span<const int32_t> tokens,
                             int64_t end, int64_t rows, int64_t reject = 0);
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
  std::set<int64_t> open_requests_;
  std::string name_;
  int64_t max_context_ = 0;
  std::set<std::string> can_;
  SlotLimits granted_;
  std::vector<int64_t> positions_;  // By slot.
  int64_t slot_ = 0;
  std::vector<int32_t> named_logits_;
  int64_t reused_ = 0;
  Build build_;
  double busy_seconds_ = 0;
  Json reply_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_PROTOCOL_REMOTE_SUBJECT_H_
