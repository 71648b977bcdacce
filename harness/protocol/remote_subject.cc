#include "harness/protocol/remote_subject.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/stopwatch.h"
#include "golden/npy.h"

namespace lockstep {
namespace {

constexpr double kOpenSeconds = 180;
constexpr double kLeastReplySeconds = 45;
constexpr double kFirstReplySeconds = 100;
constexpr double kPaceMargin = 20;

// Reads a part of a reply. Whatever is wrong with it is the engine's fault, not the user's.
template <typename Reading>
auto Strictly(const Reading& reading) {
  try {
    return reading();
  } catch (const InputError& error) {
    throw EngineBroke(EngineBroke::How::kNonsense,
                      fmt::format("it breaks the protocol: {}", error.what()));
  }
}

int64_t NumberIn(const Json& reply, std::string_view key, int64_t least, int64_t most) {
  return Strictly([&] { return Field(reply, "its reply")[key].Integer(least, most); });
}

}  // namespace

RemoteSubject::RemoteSubject(Launcher& launcher, const Checkpoint& checkpoint,
                             std::unique_ptr<Peer> peer)
    : launcher_(launcher),
      peer_(peer ? std::move(peer)
                 : std::make_unique<Process>(launcher.command, launcher.environment, launcher.log,
                                             launcher.signals)),
      vocab_(checkpoint.config().vocab),
      layers_(static_cast<double>(checkpoint.config().layer_count())) {
  Json reply;
  try {
    reply =
        Ask("open", {{"protocol", 1}, {"model", absolute(checkpoint.folder()).lexically_normal()}},
            kOpenSeconds);
  } catch (const EngineBroke& broke) {
    if (broke.status != 126 && broke.status != 127) throw;  // The shell's own.
    const std::string end = launcher.log.End();
    throw EngineMissing(fmt::format("cannot run '{}': {}", Excerpt(launcher.command),
                                    end.substr(0, end.find('\n'))));
  }
  NumberIn(reply, "protocol", 1, 1);
  NumberIn(reply, "vocab", vocab_, vocab_);
  max_context_ = NumberIn(reply, "max_context", 1, int64_t{1} << 62);
  Strictly([&] {
    const Field fields(reply, "its reply");
    name_ = fields.Has("name") ? Excerpt(fields["name"].Text()) : Excerpt(launcher.command);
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

Json RemoteSubject::Ask(const std::string& op, Json request, double seconds) {
  request["id"] = ++requests_;
  request["op"] = op;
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
  const std::string line = DumpJson(request) + "\n";
  const Stopwatch stopwatch;
  peer_->Exchange(line, launcher_.timeout.value_or(seconds), is_reply, launcher_.waiting);
  busy_seconds_ += stopwatch.seconds();
  const Json error = reply_.value("error", Json());
  if (!error.is_null())
    throw EngineRefused(
        Excerpt(error.is_string() ? error.get<std::string>() : DumpJson(error), 300));
  return reply_;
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
  const double work = count * layers_ * (1 + static_cast<double>(end) / 8192);
  const bool warm = std::exchange(count == 1 ? has_stepped_ : has_fed_, true);
  const double expected = launcher_.slowest_seconds * work;
  const double seconds = (warm ? kLeastReplySeconds : kFirstReplySeconds) +
                         std::min(kPaceMargin * expected, 600 + 3 * expected);
  const Stopwatch stopwatch;
  position_ = NumberIn(Ask(op, std::move(request), seconds), "position", end, end);
  if (count >= 32)
    launcher_.slowest_seconds = std::max(launcher_.slowest_seconds, stopwatch.seconds() / work);
  if (rows == 0) return {};
  return Strictly([&] {
    const Dataset logits = ReadNpy(out);
    if (logits.integer || logits.shape != std::vector{rows, vocab_}) {
      Refuse("its logits are {} of shape [{}], but must be floats of shape [{}, {}]",
             logits.integer ? "integers" : "floats", fmt::join(logits.shape, ", "), rows, vocab_);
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
  return NumberIn(Ask("save", {{"path", path}}, kOpenSeconds), "bytes", 0, int64_t{1} << 62);
}

void RemoteSubject::Restore(const Path& path) {
  position_ = NumberIn(Ask("restore", {{"path", path}}, kOpenSeconds), "position", 0, kMaxContext);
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
