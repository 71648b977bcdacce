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
constexpr double kLeastReplySeconds = 45;
constexpr double kFirstReplySeconds = 100;
constexpr double kSpeedMargin = 20;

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

}  // namespace

RemoteSubject::RemoteSubject(Launcher& launcher, const Path& folder, const Config& config,
                             std::unique_ptr<Peer> peer)
    : launcher_(launcher),
      peer_(peer ? std::move(peer)
                 : std::make_unique<Process>(launcher.command, launcher.environment, launcher.log,
                                             launcher.signals)) {
  try {
    Open(folder, config);
  } catch (const EngineBroke& broke) {
    const std::string end = launcher.log.End(1);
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
  const auto is_reply = [&](const std::string& line) {
    const size_t first = line.find_first_not_of(" \t\r\xEF\xBB\xBF");
    if (line[first] != '{' || line.find("\"id\"") == std::string::npos) return false;
    try {
      reply_ = ParseJson(line.substr(first), "");
    } catch (const InputError&) {
      return false;
    }
    return reply_.value("id", Json()) == requests_;
  };
  try {
    peer_->Exchange(request, launcher_.timeout.value_or(seconds), is_reply, launcher_.waiting);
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
  const std::string line = DumpJson(request) + "\n";
  const Stopwatch stopwatch;
  Exchange(line, seconds, file_bytes);
  busy_seconds_ += stopwatch.seconds();
  const Json error = reply_.value("error", Json());
  if (error.is_null()) return reply_;
  const std::string message =
      Excerpt(error.is_string() ? error.get<std::string>() : DumpJson(error), 300);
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
  const auto count = static_cast<double>(tokens.size());
  // A token costs more the further out it is. The first block and the first step may compile
  // kernels.
  const double work =
      count * static_cast<double>(config_.layer_count()) * (1 + static_cast<double>(end) / 8192);
  const bool warm = std::exchange(count == 1 ? has_stepped_ : has_fed_, true);
  const double expected = launcher_.slowest_seconds * work;
  const double seconds = (warm ? kLeastReplySeconds : kFirstReplySeconds) +
                         std::min(kSpeedMargin * expected, 600 + 3 * expected);
  const Stopwatch stopwatch;
  const int64_t file_bytes = rows == 0 ? 0 : 4 * rows * config_.vocab + 4096;
  position_ = NumberIn(Ask(op, std::move(request), seconds, file_bytes), "position", end, end);
  if (count >= 32)
    launcher_.slowest_seconds = std::max(launcher_.slowest_seconds, stopwatch.seconds() / work);
  if (rows == 0) return {};
  return Strictly([&] {
    Dataset logits;
    try {
      logits = ReadNpy(out);
    } catch (const InputError&) {
      ThrowIfShort("", file_bytes);
      throw;
    }
    if (logits.integer || logits.shape != std::vector{rows, config_.vocab}) {
      Refuse("its logits are {} of shape [{}], but must be floats of shape [{}, {}]",
             logits.integer ? "integers" : "floats", fmt::join(logits.shape, ", "), rows,
             config_.vocab);
    }
    std::vector<float> values(logits.words.size());
    std::ranges::copy(BytesOf(logits.words), WritableBytesOf(values).begin());
    return values;
  });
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

}  // namespace lockstep
