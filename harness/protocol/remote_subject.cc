#include "harness/protocol/remote_subject.h"

#include <fmt/format.h>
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

std::vector<int32_t> SampleOfIds(int64_t vocab) {
  std::vector<int32_t> ids(std::min(vocab, kMostNamedLogits));
  for (int64_t i = 0; i < std::ssize(ids); ++i)
    ids[i] = static_cast<int32_t>((i + 1) * vocab / std::ssize(ids) - 1);
  return ids;
}

std::vector<float> SelectLogits(std::span<const float> rows, int64_t vocab,
                                std::span<const int32_t> ids) {
  if (ids.empty()) return {rows.begin(), rows.end()};
  std::vector<float> selected;
  for (; !rows.empty(); rows = rows.subspan(vocab)) {
    for (const int32_t id : ids) selected.push_back(rows[id]);
  }
  return selected;
}

EngineKind KindOf(const std::set<std::string>& can) {
  if (!can.contains("stateless")) return EngineKind::kSequence;
  return can.contains("all_logits") ? EngineKind::kCacheless : EngineKind::kServer;
}

RemoteSubject::RemoteSubject(Launcher& launcher, const Path& folder, const Config& config,
                             std::unique_ptr<Peer> peer)
    : launcher_(launcher),
      peer_(peer ? std::move(peer)
                 : std::make_unique<Process>(launcher.command, launcher.environment, launcher.log,
                                             launcher.signals)) {
  try {
    Open(folder, config);
  } catch (const EngineBroke& broke) {
    std::string end = launcher.log.End(1, kLongestCause);
    if (end.starts_with("lockstep: ")) end.erase(0, end.find(' ') + 1);
    if (launcher.started.contains(launcher.command) ||
        !IsUnusable(launcher.command, broke, launcher.log.End()))
      throw;
    throw EngineMissing(fmt::format("cannot run '{}': {}", Excerpt(launcher.command),
                                    end.empty() ? broke.what() : end.substr(0, end.find('\n'))));
  }
}

void RemoteSubject::Open(const Path& folder, const Config& config) {
  const Json reply =
      Ask("open", {{"protocol", 1}, {"model", absolute(folder).lexically_normal()}}, kOpenSeconds);
  launcher_.started.insert(launcher_.command);
  config_ = config;
  position_ = 0;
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

void RemoteSubject::Exchange(const std::string& request, double seconds, int64_t file_bytes) {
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
    return (may_announce && (longer = SecondsToOpen(reply_))) ||
           reply_.value("id", Json()) == requests_;
  };
  try {
    peer_->Exchange(request, launcher_.timeout.value_or(seconds), is_reply, launcher_.waiting);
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

Json RemoteSubject::Ask(const std::string& op, Json request, double seconds, int64_t file_bytes) {
  request["id"] = ++requests_;
  request["op"] = op;
  opening_ = op == "open";
  const std::string line = DumpJson(request) + "\n";
  const Stopwatch stopwatch;
  Exchange(line, seconds, file_bytes);
  busy_seconds_ += stopwatch.seconds();
  const Json error = reply_.value("error", Json());
  if (error.is_null()) return reply_;
  const std::string message =
      Excerpt(error.is_string() ? error.get<std::string>() : DumpJson(error), kLongestCause);
  ThrowIfShort(message, file_bytes);
  throw EngineRefused(message);
}

void RemoteSubject::Reset() {
  position_ = NumberIn(Ask("reset", {}, kLeastReplySeconds), "position", 0, 0);
}

std::vector<float> RemoteSubject::Compute(const std::string& op, Json request,
                                          std::span<const int32_t> tokens, int64_t end,
                                          int64_t rows) {
  const Path out = launcher_.exchange / "logits.npy";
  remove_all(out);
  request["tokens"] = std::vector(tokens.begin(), tokens.end());
  if (rows > 0) request["out"] = out;
  if (rows > 0 && !named_logits_.empty()) request["ids"] = named_logits_;
  const bool stateless = kind() != EngineKind::kSequence;
  const auto count = static_cast<double>(stateless ? end : std::ssize(tokens));
  // A token costs more the further out it is. The first block and the first step may compile
  // kernels.
  const double work =
      count * static_cast<double>(config_.layer_count()) * (1 + static_cast<double>(end) / 8192);
  const bool warm = std::exchange(count == 1 ? has_stepped_ : has_fed_, true);
  const double expected = launcher_.slowest_seconds * work;
  const bool generates = op == "generate";
  const double seconds = (warm ? kLeastReplySeconds : kFirstReplySeconds) +
                         std::min(kSpeedMargin * expected, 600 + 3 * expected) +
                         (generates ? kSecondsPerGeneratedToken * static_cast<double>(rows) : 0);
  const Stopwatch stopwatch;
  const Json reply = Ask(op, std::move(request), seconds, LogitBytes(rows));
  if (!generates) position_ = NumberIn(reply, "position", end, end);
  if (count >= 32 && !generates)
    launcher_.slowest_seconds = std::max(launcher_.slowest_seconds, stopwatch.seconds() / work);
  return rows == 0 ? std::vector<float>() : Strictly([&] { return ReadLogits(out, rows); });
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
      ((position_ > 0 && !blocks) || (logits == Logits::kAll && !can_.contains("all_logits")))) {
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
  std::vector<float> rows = Compute("feed", {{"logits", Name(asked)}}, tokens, position_ + count,
                                    LogitRows(asked, count));
  reused_ = kind() == EngineKind::kSequence ? position_ - count
            : reply_.contains("reused")     ? NumberIn(reply_, "reused", 0, position_)
                                            : 0;
  if (logits == Logits::kNone) rows.clear();
  return rows;
}

int64_t RemoteSubject::Save(const Path& path) {
  saved_position_ = position_;
  return NumberIn(Ask("save", {{"path", path}}, kOpenSeconds, SnapshotBytes(position_)), "bytes", 0,
                  int64_t{1} << 62);
}

void RemoteSubject::Restore(const Path& path) {
  position_ =
      NumberIn(Ask("restore", {{"path", path}}, kOpenSeconds, SnapshotBytes(saved_position_)),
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

std::optional<Generation> RemoteSubject::Generate(std::span<const int32_t> prompt,
                                                  const GenerateOptions& options,
                                                  const Logger& /*log*/) {
  if (!can_.contains("generate")) return std::nullopt;
  const int64_t count = options.max_tokens;
  const std::vector<float> logits =
      Compute("generate", {{"max_tokens", count}, {"stop_tokens", Json::array()}}, prompt,
              std::ssize(prompt) + count - 1, count);
  Generation reply;
  Strictly([&] {
    const Field tokens = Field(reply_, "its reply")["tokens"];
    for (const int64_t token : tokens.Integers(0, config_.vocab - 1))
      reply.tokens.push_back(static_cast<int32_t>(token));
    if (std::ssize(reply.tokens) != count) tokens.Reject(fmt::format("must be {} ids", count));
  });
  reply.reused = NumberIn(reply_, "reused", 0, std::ssize(prompt));
  reply.computed = std::ssize(prompt) - reply.reused;
  for (int64_t i = 0; i < count; ++i)
    options.on_logits(std::span(logits).subspan(i * config_.vocab, config_.vocab));
  return reply;
}

}  // namespace lockstep
