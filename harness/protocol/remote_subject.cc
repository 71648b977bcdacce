#include "harness/protocol/remote_subject.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <sstream>

#include "base/stopwatch.h"
#include "golden/npy.h"
#include "harness/subject/shortage.h"

namespace lockstep {
namespace {

constexpr double kOpenSeconds = 180;
constexpr double kMostOpenSeconds = 86400;
constexpr double kLeastReplySeconds = 45;
constexpr double kFirstReplySeconds = 100;
constexpr double kSpeedMargin = 20;
constexpr size_t kLongestCause = 600;
constexpr double kSecondsPerGeneratedToken = 2;
constexpr size_t kConcurrentReplies = 6;

// Reads a part of a reply. Whatever is wrong with it is the engine's fault, not the user's.
template <typename Reading>
auto Strictly(const Reading& reading) {
  try {
    return reading();
  } catch (const ResourceError&) {
    throw;
  } catch (const InputError& error) {
    throw EngineBroke(EngineBroke::How::kNonsense,
                      fmt::format("it breaks the protocol: {}", error.what()));
  }
}

// Of a command that ended before its first reply. The shell exits with 126 or 127 if it cannot run
// a program, and most programs exit with 2 for bad usage, as Python does for a missing script.
// Otherwise the output must say that a Python module, or one of the command's own words, was not
// found.
bool IsUnusable(const std::string& command, const EngineBroke& broke, const std::string& output) {
  if (broke.how != EngineBroke::How::kEnded || broke.signal != 0) return false;
  if (broke.status == 2 || broke.status == 126 || broke.status == 127) return true;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("ModuleNotFoundError: ")) return true;
    const size_t phrase = std::min(
        {line.find("No such file"), line.find("No module named"), line.find("Cannot find module")});
    if (phrase == std::string::npos) continue;
    std::istringstream words(command);
    // The first word is the program, which names itself in any message.
    std::string word;
    words >> word;
    while (words >> word) {
      std::erase_if(word, [](char c) { return c == '\'' || c == '"'; });
      if (word.size() > 2 && access(word.c_str(), F_OK) != 0 &&
          line.find(word) != std::string::npos)
        return true;
    }
  }
  return false;
}

// After a signal, the shell may have added a line of its own. PyTorch follows a CUDA error with
// lines of advice.
std::string LastWords(const EngineLog& log, int signal) {
  const std::string end = log.End(6);
  const size_t cuda_error = end.rfind("CUDA error: ");
  std::string words =
      cuda_error != std::string::npos ? end.substr(cuda_error) : log.End(signal == 0 ? 1 : 2);
  std::ranges::replace(words, '\n', ' ');
  return words;
}

int64_t NumberIn(const Json& reply, std::string_view key, int64_t least, int64_t most) {
  return Strictly([&] { return Field(reply, "its reply")[key].Integer(least, most); });
}

// How long the engine asks for, if the line is its announcement of a slow `open`.
std::optional<double> SecondsToOpen(const Json& line) {
  const Json seconds = line.value("seconds", Json());
  if (line.value("event", Json()) != "opening" || !seconds.is_number()) return std::nullopt;
  return std::clamp(seconds.get<double>(), kOpenSeconds, kMostOpenSeconds);
}

}  // namespace

EngineKind KindOf(const std::set<std::string>& can) {
  if (!can.contains("stateless")) return EngineKind::kSequence;
  return can.contains("all_logits") ? EngineKind::kCacheless : EngineKind::kServer;
}

RemoteSubject::RemoteSubject(Launcher& launcher, const Path& folder, const Config& config,
                             const SlotLimits& limits, std::unique_ptr<Peer> peer)
    : launcher_(launcher),
      peer_(peer ? std::move(peer)
                 : std::make_unique<Process>(launcher.command, launcher.environment, launcher.log,
                                             launcher.signals)) {
  Open(folder, config, limits);
}

// An adapter may find only at a later start that a port is busy, or that it lacks a package.
Json RemoteSubject::AskToOpen(const Json& request) {
  try {
    return Ask("open", request, kOpenSeconds);
  } catch (const EngineBroke& broke) {
    std::string end = launcher_.log.End(1, kLongestCause);
    const bool says_why = end.starts_with("lockstep: ");
    if (says_why) end.erase(0, end.find(' ') + 1);
    if (launcher_.started.contains(launcher_.command)
            ? !says_why || broke.how != EngineBroke::How::kEnded || broke.status != 2
            : !IsUnusable(launcher_.command, broke, launcher_.log.End()))
      throw;
    const bool lacks_adapter = end.find("No module named 'lockstep'") != std::string::npos;
    const bool misspelt = end.find("lockstep.engines.") != std::string::npos && !says_why;
    throw EngineMissing(fmt::format("cannot run '{}': {}{}", Excerpt(launcher_.command),
                                    end.empty() ? broke.what() : end.substr(0, end.find('\n')),
                                    lacks_adapter
                                        ? ". In that environment, run: pip install ./python"
                                    : misspelt ? ". The adapters are llama_cpp, llama_server, "
                                                 "vllm, sglang, mlx_lm, mlx_vlm, nemo and cacheless"
                                               : ""));
  }
}

void RemoteSubject::Open(const Path& folder, const Config& config, const SlotLimits& limits) {
  Json request = {{"protocol", 1}, {"model", absolute(folder).lexically_normal()}};
  if (limits != SlotLimits())
    request.update({{"slots", limits.slots}, {"max_reject", limits.max_reject}});
  const Json reply = AskToOpen(request);
  launcher_.started.insert(launcher_.command);
  config_ = config;
  has_fed_ = has_stepped_ = false;
  can_.clear();
  named_logits_.clear();
  NumberIn(reply, "protocol", 1, 1);
  NumberIn(reply, "vocab", config_.vocab, config_.vocab);
  max_context_ = NumberIn(reply, "max_context", 1, int64_t{1} << 62);
  Strictly([&] {
    const Field fields(reply, "its reply");
    if (fields.Has("name")) name_ = Excerpt(fields["name"].Text());
    if (name_.find_first_not_of(' ') == std::string::npos) name_ = Excerpt(launcher_.command);
    for (const Field& word : fields.Has("can") ? fields["can"].Items() : std::vector<Field>())
      can_.insert(word.Text());
  });
  const auto granted = [&](const char* word, const char* key, int64_t least, int64_t asked) {
    return can_.contains(word) && asked > least && reply.contains(key)
               ? std::min(NumberIn(reply, key, least, INT64_MAX), asked)
               : least;
  };
  granted_ = {granted("slots", "slots", 1, limits.slots),
              granted("rollback", "max_reject", 0, limits.max_reject)};
  positions_.assign(granted_.slots, 0);
  slot_ = 0;
  // An engine may use these names for something else.
  const Json build = reply.value("build", Json());
  const auto text = [&](const char* key) {
    return build.contains(key) && build[key].is_string() ? Excerpt(build[key].get<std::string>())
                                                         : "";
  };
  build_ = {text("commit"), text("isa"),
            build.contains("threads") && build["threads"].is_number_unsigned() &&
                    build["threads"].get<uint64_t>() <= INT32_MAX
                ? build["threads"].get<int64_t>()
                : 0,
            !build.contains("exact") || build["exact"] != false};
}

void RemoteSubject::NameLogits(std::vector<int32_t> ids) {
  named_logits_ = std::move(ids);
  if (!can_.contains("named_logits") || std::ssize(named_logits_) > kMostNamedLogits)
    named_logits_.clear();
}

RemoteSubject::Counters RemoteSubject::AskCounters() {
  if (!can_.contains("counters")) return {};
  const Json reply = Ask("counters", {}, kLeastReplySeconds);
  const auto read = [&](const char* key) {
    const Field fields(reply, "its reply");
    Counts counts;
    if (!fields.Has(key)) return counts;
    for (const auto& [name, value] : fields[key].Members())
      counts[Excerpt(name)] = fields[key][name].Integer(0, INT64_MAX);
    return counts;
  };
  return Strictly([&] { return Counters{read("work"), read("committed_bytes")}; });
}

DeviceUse RemoteSubject::AskMemory() {
  if (!can_.contains("memory")) return {};
  const Json reply = Ask("memory", {}, kLeastReplySeconds);
  const Json seconds = reply.value("device_seconds", Json());
  return {0, NumberIn(reply, "device_peak_bytes", 0, int64_t{1} << 62),
          seconds.is_number() ? seconds.get<double>() : 0};
}

void RemoteSubject::ThrowIfShort(const std::string& message, int64_t file_bytes) const {
  if (TellsOfMemory(message)) throw OutOfMemory("the engine ran out of memory: " + message);
  if (TellsOfFullDisk(message))
    throw ResourceError("the engine could not write a file: " + message);
  if (file_bytes > 0 && !HasRoom(launcher_.exchange, file_bytes))
    throw ResourceError(launcher_.exchange.string() + ": no space left on device");
}

// Another engine may keep as float64 what lockstep packs into 4 bits.
int64_t RemoteSubject::SnapshotBytes(int64_t position) const {
  return 16 * StateBytes(config_, std::min(position, config_.max_context)) + (1 << 16);
}

void RemoteSubject::AwaitReply(const std::string& lines, double seconds, int64_t file_bytes) {
  std::optional<double> longer;
  const auto is_reply = [&](const std::string& line) {
    const size_t first = line.find_first_not_of(" \t\r\xEF\xBB\xBF");
    const bool may_announce = opening_ && !longer;
    if (line[first] != '{' || (line.find("\"id\"") == std::string::npos && !may_announce))
      return false;
    try {
      reply_ = ParseJson(line.substr(first), "");
    } catch (const InputError&) {
      return false;
    }
    if (may_announce && (longer = SecondsToOpen(reply_))) return true;
    const Json id = reply_.value("id", Json());
    return std::erase_if(open_requests_, [&](int64_t open) { return id == open; }) > 0;
  };
  try {
    peer_->Exchange(lines, launcher_.timeout.value_or(seconds), is_reply, launcher_.waiting);
    if (longer)
      peer_->Exchange("", launcher_.timeout.value_or(*longer), is_reply, launcher_.waiting);
  } catch (const EngineBroke& broke) {
    if (broke.out_of_memory)
      throw OutOfMemory("the kernel killed the engine, as it ran out of memory");
    // A runtime that gives up says why last of all, and then exits or aborts. No words excuse a
    // segmentation fault.
    const bool gave_up = broke.signal == 0 || broke.signal == SIGABRT || broke.signal == SIGXFSZ;
    if (broke.how == EngineBroke::How::kEnded && gave_up)
      ThrowIfShort(LastWords(launcher_.log, broke.signal), file_bytes);
    throw;
  }
}

std::string RemoteSubject::LineOf(const std::string& op, Json request) {
  request["id"] = ++requests_;
  request["op"] = op;
  opening_ = op == "open";
  open_requests_.insert(requests_);
  return DumpJson(request) + "\n";
}

Json RemoteSubject::Ask(const std::string& op, Json request, double seconds, int64_t file_bytes) {
  open_requests_.clear();
  return Exchange(LineOf(op, std::move(request)), seconds, file_bytes);
}

Json RemoteSubject::Exchange(const std::string& lines, double seconds, int64_t file_bytes) {
  const Stopwatch stopwatch;
  AwaitReply(lines, seconds, file_bytes);
  busy_seconds_ += stopwatch.seconds();
  const Json error = reply_.value("error", Json());
  if (error.is_null()) return reply_;
  const std::string message =
      Excerpt(error.is_string() ? error.get<std::string>() : DumpJson(error), kLongestCause);
  ThrowIfShort(message, file_bytes);
  throw EngineRefused(message);
}

void RemoteSubject::Select(int64_t slot) {
  if (slot >= granted_.slots) Refuse("it has granted only {} slots", granted_.slots);
  slot_ = slot;
}

Json RemoteSubject::InSlot(Json request) const {
  if (slot_ > 0) request["slot"] = slot_;
  return request;
}

void RemoteSubject::Reset() {
  positions_[slot_] = NumberIn(Ask("reset", InSlot({}), kLeastReplySeconds), "position", 0, 0);
}

Json RemoteSubject::WithTokens(Json request, std::span<const int32_t> tokens, int64_t rows,
                               const Path& out) const {
  remove_all(out);
  request["tokens"] = std::vector(tokens.begin(), tokens.end());
  if (rows > 0) request["out"] = out;
  if (rows > 0 && !named_logits_.empty()) request["ids"] = named_logits_;
  return request;
}

// A token costs more the further out it is.
double RemoteSubject::WorkOf(int64_t count, int64_t end) const {
  return static_cast<double>(count * config_.layer_count()) * (1 + static_cast<double>(end) / 8192);
}

// The first block and the first step may compile kernels.
double RemoteSubject::TimeoutFor(double work, bool is_step) {
  const bool warm = std::exchange(is_step ? has_stepped_ : has_fed_, true);
  const double expected = launcher_.slowest_seconds * work;
  return (warm ? kLeastReplySeconds : kFirstReplySeconds) +
         std::min(kSpeedMargin * expected, 600 + 3 * expected);
}

std::vector<float> RemoteSubject::Compute(const std::string& op, Json request,
                                          std::span<const int32_t> tokens, int64_t end,
                                          int64_t rows, int64_t reject) {
  const Path out = launcher_.exchange / "logits.npy";
  const int64_t count = kind() != EngineKind::kSequence ? end : std::ssize(tokens);
  const double work = WorkOf(count, end);
  request = InSlot(WithTokens(std::move(request), tokens, rows, out));
  if (reject > 0) request["reject"] = reject;
  const Stopwatch stopwatch;
  const Json reply = Ask(op, std::move(request), TimeoutFor(work, count == 1), LogitBytes(rows));
  positions_[slot_] = NumberIn(reply, "position", end - reject, end - reject);
  if (count >= 32)
    launcher_.slowest_seconds = std::max(launcher_.slowest_seconds, stopwatch.seconds() / work);
  return rows == 0 ? std::vector<float>() : Strictly([&] { return ReadLogits(out, rows); });
}

std::vector<std::vector<float>> RemoteSubject::FeedBatch(std::span<const SlotFeed> feeds) {
  const auto rows_of = [](const SlotFeed& feed) {
    return LogitRows(feed.logits, std::ssize(feed.tokens));
  };
  const auto end_of = [&](const SlotFeed& feed) {
    return positions_.at(feed.slot) + std::ssize(feed.tokens);
  };
  const auto out_of = [&](const SlotFeed& feed) {
    return launcher_.exchange / fmt::format("logits-{}.npy", feed.slot);
  };
  if (feeds.size() == 1 && !(feeds.front().in_batch && can().contains("slots"))) {
    const SlotFeed& feed = feeds.front();
    const int64_t selected = std::exchange(slot_, feed.slot);
    std::vector<float> logits = Compute("feed", {{"logits", Name(feed.logits)}}, feed.tokens,
                                        end_of(feed), rows_of(feed), feed.reject);
    slot_ = selected;
    return {std::move(logits)};
  }
  Json entries;
  std::vector<int64_t> ends;
  double work = 0;
  int64_t rows = 0;
  for (const SlotFeed& feed : feeds) {
    Json& entry =
        entries.emplace_back(WithTokens({{"slot", feed.slot}, {"logits", Name(feed.logits)}},
                                        feed.tokens, rows_of(feed), out_of(feed)));
    if (feed.reject > 0) entry["reject"] = feed.reject;
    ends.push_back(end_of(feed) - feed.reject);
    work += WorkOf(std::ssize(feed.tokens), end_of(feed));
    rows += rows_of(feed);
  }
  // Each size of batch may compile kernels of its own.
  const Json reply = Ask("batch", {{"feeds", entries}},
                         kLeastReplySeconds + TimeoutFor(work, false), LogitBytes(rows));
  return Strictly([&] {
    const Field positions = Field(reply, "its reply")["positions"];
    if (positions.Integers(0, kMaxContext) != ends)
      positions.Reject(fmt::format("must be [{}]", fmt::join(ends, ", ")));
    std::vector<std::vector<float>> logits;
    for (const SlotFeed& feed : feeds) {
      positions_[feed.slot] = ends[logits.size()];
      logits.push_back(rows_of(feed) == 0 ? std::vector<float>()
                                          : ReadLogits(out_of(feed), rows_of(feed)));
    }
    return logits;
  });
}

Draft RemoteSubject::MakeDraft(int32_t lead) {
  const Path out = launcher_.exchange / "logits.npy";
  const int64_t places = config_.draft.places;
  remove_all(out);
  const Json reply =
      Ask("draft", InSlot({{"lead", lead}, {"out", out}}), kFirstReplySeconds, LogitBytes(places));
  return Strictly([&] {
    const Field fields(reply, "its reply");
    Draft draft;
    for (const int64_t token : fields["tokens"].Integers(0, config_.vocab - 1))
      draft.tokens.push_back(static_cast<int32_t>(token));
    for (const Field& chance : fields["confidence"].Items())
      draft.confidence.push_back(static_cast<float>(chance.Number(-1e30, 1e30)));
    for (const char* const key : {"tokens", "confidence"}) {
      if (std::ssize(fields[key].json()) != places)
        fields[key].Reject(fmt::format("must have {} entries", places));
    }
    draft.logits = ReadLogits(out, places);
    return draft;
  });
}

std::vector<float> RemoteSubject::ReadLogits(const Path& path, int64_t rows) const {
  Dataset logits;
  try {
    logits = ReadNpy(path);
  } catch (const InputError&) {
    ThrowIfShort("", LogitBytes(rows));
    throw;
  }
  const int64_t width = named_logits_.empty() ? config_.vocab : std::ssize(named_logits_);
  if (logits.integer || logits.shape != std::vector{rows, width}) {
    Refuse("its logits are {} of shape [{}], but must be floats of shape [{}, {}]",
           logits.integer ? "integers" : "floats", fmt::join(logits.shape, ", "), rows, width);
  }
  std::vector<float> values(rows * config_.vocab);
  if (named_logits_.empty()) {
    std::ranges::copy(BytesOf(logits.words), WritableBytesOf(values).begin());
    return values;
  }
  for (int64_t i = 0; i < rows * width; ++i)
    values[i / width * config_.vocab + named_logits_[i % width]] =
        std::bit_cast<float>(logits.words[i]);
  return values;
}

std::vector<float> RemoteSubject::Feed(std::span<const int32_t> tokens, Logits logits) {
  const int64_t count = std::ssize(tokens);
  const bool blocks = can_.contains("blocks");
  if (count > 1 &&
      ((position() > 0 && !blocks) || (logits == Logits::kAll && !can_.contains("all_logits")))) {
    std::vector<float> rows;
    for (const int32_t token : tokens) {
      if (logits != Logits::kAll) rows.clear();
      std::ranges::copy(Feed({&token, 1}, logits), std::back_inserter(rows));
    }
    return rows;
  }
  // The least engine knows only "last".
  const Logits asked =
      (logits == Logits::kAll && count == 1) || (logits == Logits::kNone && !blocks) ? Logits::kLast
                                                                                     : logits;
  std::vector<float> rows = Compute("feed", {{"logits", Name(asked)}}, tokens, position() + count,
                                    LogitRows(asked, count));
  reused_ = kind() == EngineKind::kSequence ? position() - count
            : reply_.contains("reused")     ? NumberIn(reply_, "reused", 0, position())
                                            : 0;
  if (logits == Logits::kNone) rows.clear();
  return rows;
}

int64_t RemoteSubject::Save(const Path& path) {
  saved_position_ = position();
  return NumberIn(Ask("save", InSlot({{"path", path}}), kOpenSeconds, SnapshotBytes(position())),
                  "bytes", 0, int64_t{1} << 62);
}

void RemoteSubject::Restore(const Path& path) {
  positions_[slot_] = NumberIn(
      Ask("restore", InSlot({{"path", path}}), kOpenSeconds, SnapshotBytes(saved_position_)),
      "position", 0, kMaxContext);
}

std::optional<PromptResult> RemoteSubject::Prompt(std::span<const int32_t> tokens,
                                                  const Logger& /*log*/) {
  if (!can_.contains("prompt")) return std::nullopt;
  const int64_t count = std::ssize(tokens);
  PromptResult result{Compute("prompt", {}, tokens, count, 1)};
  result.reused = NumberIn(reply_, "reused", 0, count);
  result.computed = count - result.reused;
  return result;
}

GreedyReply RemoteSubject::ReadReply(const ReplyRequest& request, const Path& out) const {
  Generation reply;
  const Field tokens = Field(reply_, "its reply")["tokens"];
  for (const int64_t token : tokens.Integers(0, config_.vocab - 1))
    reply.tokens.push_back(static_cast<int32_t>(token));
  if (std::ssize(reply.tokens) != request.count)
    tokens.Reject(fmt::format("must be {} ids", request.count));
  reply.reused = NumberIn(reply_, "reused", 0, std::ssize(request.prompt));
  reply.computed = std::ssize(request.prompt) - reply.reused;
  if (reply_.contains("drafted")) {
    reply.drafted = NumberIn(reply_, "drafted", 0, INT32_MAX);
    reply.accepted = NumberIn(reply_, "accepted", 0, reply.drafted);
  }
  return {reply, ReadLogits(out, request.count)};
}

std::vector<GreedyReply> RemoteSubject::GenerateAll(std::span<const ReplyRequest> requests) {
  const auto out_of = [&](size_t i) {
    return launcher_.exchange / fmt::format("logits-{}.npy", i);
  };
  double work = 0;
  int64_t rows = 0;
  for (const ReplyRequest& request : requests) {
    const int64_t end = std::ssize(request.prompt) + request.count;
    work += WorkOf(end, end);
    rows += request.count;
  }
  const double seconds =
      TimeoutFor(work, false) + kSecondsPerGeneratedToken * static_cast<double>(rows);
  const int64_t first_id = requests_ + 1;
  open_requests_.clear();
  std::vector<GreedyReply> replies(requests.size());
  for (size_t sent = 0, done = 0; done < requests.size(); ++done) {
    std::string lines;
    for (; sent < std::min(done + kConcurrentReplies, requests.size()); ++sent) {
      const ReplyRequest& request = requests[sent];
      lines += LineOf("generate",
                      WithTokens({{"max_tokens", request.count}, {"stop_tokens", Json::array()}},
                                 request.prompt, request.count, out_of(sent)));
    }
    const size_t i = Exchange(lines, seconds, LogitBytes(rows))["id"].get<int64_t>() - first_id;
    replies[i] = Strictly([&] { return ReadReply(requests[i], out_of(i)); });
  }
  return replies;
}

}  // namespace lockstep
