// Serves a C++ engine to `lockstep check --engine`. Copy this one file into your project. It needs
// C++17 and POSIX, and no library. docs/adapter.md has an example.
#ifndef LOCKSTEP_ADAPTER_LOCKSTEP_ADAPTER_H_
#define LOCKSTEP_ADAPTER_LOCKSTEP_ADAPTER_H_

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <locale>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep_adapter {

using Tokens = std::vector<int32_t>;
using Logits = std::vector<float>;  // Rows of `vocab` values.

struct Facts {
  std::string name;
  int64_t vocab;
  int64_t max_context;
  std::vector<std::string> can;  // Any of kWords.
};

inline constexpr std::string_view kWords =
    " blocks all_logits snapshots prompt logprobs invariant reopen slots ragged rollback drafts ";

// How many sequences there are, and how many tokens of a feed can be taken back.
struct Limits {
  int64_t slots;
  int64_t max_reject;
};

struct BatchEntry {
  int64_t slot;
  Tokens tokens;
  bool all;  // As in Engine::Feed().
};

struct Draft {
  Tokens tokens;
  std::vector<float> confidence;  // After the sigmoid.
  Logits logits;                  // A row for each guess.
};

// One checkpoint, with one sequence or, with `slots`, several. An exception becomes the error reply
// to the request.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual Facts Describe() const = 0;
  // Starts a new sequence, as the engine does between two requests.
  virtual void Reset() = 0;
  // Appends one block. Returns the logits of every token if `all` is set, and else of the last.
  virtual Logits Feed(const Tokens& tokens, bool all) = 0;

  // For `snapshots`. The engine makes a file or a folder at `path`, and may get it back in another
  // process.
  virtual void Save(const std::string& /*path*/) { Lacks("Save"); }
  virtual void Restore(const std::string& /*path*/) { Lacks("Restore"); }
  // For `prompt`. Replaces the sequence by a whole prompt, through the engine's prefix cache.
  // Returns the last logits, and how many tokens came from that cache.
  virtual std::pair<Logits, int64_t> Prompt(const Tokens& /*tokens*/) { Lacks("Prompt"); }

  // For `slots` and `rollback`. It comes before the first Reset(), with the most that the check
  // will use. Returns what is granted, which may be less.
  virtual Limits Reserve(const Limits& wanted) { return wanted; }
  // For `slots`. Later calls concern this sequence.
  virtual void Select(int64_t /*slot*/) { Lacks("Select"); }
  // For `slots`. One pass, which returns the logits of each entry. Without `ragged`, every entry
  // has one token.
  virtual std::vector<Logits> FeedBatch(const std::vector<BatchEntry>& /*entries*/) {
    Lacks("FeedBatch");
  }
  // For `rollback`. Takes back the last tokens of the sequence's latest feed.
  virtual void Rollback(int64_t /*count*/) { Lacks("Rollback"); }
  // For `drafts`, which is offered only on a checkpoint with a draft head. The greedy draft after
  // `lead`, which is not fed. No state may change.
  virtual Draft MakeDraft(int32_t /*lead*/) { Lacks("MakeDraft"); }

 private:
  [[noreturn]] static void Lacks(const std::string& method) {
    throw std::runtime_error("the engine does not override " + method);
  }
};

// Loads the checkpoint in a folder. With `reopen` it is called again, after the last engine is
// gone.
using Opener = std::function<std::unique_ptr<Engine>(const std::string& folder)>;

namespace detail {

inline void Demand(bool holds, std::string_view otherwise) {
  if (!holds) throw std::runtime_error(std::string(otherwise));
}

// A JSON value, as a view of its text. Its parts are read when they are asked for.
class Json {
 public:
  explicit Json(std::string_view text) : text_(Trimmed(text)) {}

  std::string_view text() const { return text_; }

  // The member with that key. Its text is empty if there is none.
  Json operator[](std::string_view key) const {
    const std::vector<Json> parts = Parts('{', '}');
    for (size_t i = 0; i + 1 < parts.size(); i += 2) {
      if (parts[i].String() == key) return parts[i + 1];
    }
    return Json("");
  }
  std::vector<Json> Items() const { return Parts('[', ']'); }

  int64_t Integer() const {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text_.data(), text_.data() + text_.size(), value);
    Demand(error == std::errc() && end == text_.data() + text_.size(),
           "the request lacks a whole number");
    return value;
  }

  // A member that may be left out, and is then the least.
  int64_t Integer(std::string_view key, int64_t least, int64_t most) const {
    const Json member = (*this)[key];
    const int64_t value = member.text().empty() ? least : member.Integer();
    Demand(value >= least && value <= most, std::string(key) + " must be from " +
                                                std::to_string(least) + " to " +
                                                std::to_string(most));
    return value;
  }

  std::string String() const {
    Demand(text_.size() >= 2 && text_.front() == '"' && text_.back() == '"',
           "the request lacks a string");
    std::string result;
    for (std::string_view rest = text_.substr(1, text_.size() - 2); !rest.empty();) {
      const size_t escape = rest.size() < 2 || rest[0] != '\\'
                                ? std::string_view::npos
                                : std::string_view("\"\\/bfnrtu").find(rest[1]);
      if (escape == 8) {
        AppendUtf8(TakeCodePoint(rest), result);
      } else {
        result += escape < 8 ? "\"\\/\b\f\n\r\t"[escape] : rest[0];
        rest.remove_prefix(escape < 8 ? 2 : 1);
      }
    }
    return result;
  }

 private:
  static std::string_view Trimmed(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  }

  // What lies between the commas and colons of this level.
  std::vector<Json> Parts(char open, char close) const {
    Demand(text_.size() >= 2 && text_.front() == open && text_.back() == close,
           open == '{' ? "the request is not a JSON object" : "the request lacks a list");
    std::vector<Json> parts;
    int64_t depth = 0;
    bool quoted = false;
    for (size_t start = 1, i = 1; i < text_.size(); ++i) {
      const char c = text_[i];
      if (c == '"') quoted = !quoted;
      if (quoted) {
        i += c == '\\' ? 1 : 0;
      } else if (i + 1 == text_.size() || (depth == 0 && (c == ',' || c == ':'))) {
        parts.emplace_back(text_.substr(start, i - start));
        start = i + 1;
      } else {
        depth += c == '{' || c == '[' ? 1 : c == '}' || c == ']' ? -1 : 0;
      }
    }
    Demand(!quoted && depth == 0, "the request is not JSON");
    return parts.size() == 1 && parts[0].text_.empty() ? std::vector<Json>() : parts;
  }

  // From one \uXXXX, or from the two of a surrogate pair.
  static uint32_t TakeCodePoint(std::string_view& rest) {
    const auto take = [&] {
      uint32_t unit = 0;
      Demand(rest.size() >= 6 &&
                 std::from_chars(&rest[2], rest.data() + 6, unit, 16).ptr == rest.data() + 6,
             "the request has a bad escape");
      rest.remove_prefix(6);
      return unit;
    };
    const uint32_t first = take();
    return first >> 10 == 0x36 ? 0x10000 + ((first & 0x3FF) << 10 | (take() & 0x3FF)) : first;
  }

  static void AppendUtf8(uint32_t code, std::string& text) {
    const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    text += static_cast<char>((more == 0 ? 0 : 0xFF80 >> more) | code >> 6 * more);
    for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
  }

  std::string_view text_;
};

// Replies are ASCII, so that a message with stray bytes is still valid JSON.
inline std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c < ' ' ? ' ' : c > '~' ? '?' : static_cast<char>(c);
  }
  return quoted + '"';
}

// The fields of a reply, each after a comma.
inline std::string Field(std::string_view key, const std::string& json) {
  return "," + Quoted(key) + ":" + json;
}
inline std::string Field(std::string_view key, int64_t number) {
  return Field(key, std::to_string(number));
}

template <typename Number>
std::string List(const std::vector<Number>& numbers) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.precision(9);
  for (const Number& number : numbers) text << (&number == numbers.data() ? "" : ",") << number;
  return "[" + text.str() + "]";
}

inline void WriteNpy(const std::string& path, const Logits& logits, int64_t rows, int64_t vocab) {
  Demand(static_cast<int64_t>(logits.size()) == rows * vocab,
         "the engine returned " + std::to_string(logits.size()) + " logits, and not " +
             std::to_string(rows) + " rows of " + std::to_string(vocab));
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (" +
                       std::to_string(rows) + ", " + std::to_string(vocab) + ")}";
  header.resize(117, ' ');  // The values then begin at byte 128.
  std::ofstream file(path, std::ios::binary);
  file << std::string_view("\x93NUMPY\1\0\x76\0", 10) << header << '\n';
  file.write(reinterpret_cast<const char*>(logits.data()),
             static_cast<std::streamsize>(logits.size() * sizeof(float)));
  file.close();
  Demand(!file.fail(), "cannot write " + path);
}

// It counts the position, so that the engine need not report one.
class Session {
 public:
  explicit Session(Opener open) : open_(std::move(open)) {}

  std::string Reply(std::string_view line) {
    std::string id = "null";
    std::string fields;
    try {
      const Json request(line);
      if (const Json given = request["id"]; !given.text().empty()) id = given.text();
      fields = Answer(request);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      fields = Field("error", Quoted(error.what()));
    }
    return "{\"id\":" + id + fields + "}\n";
  }

 private:
  static constexpr int64_t kUnknown = -1;  // The engine has failed halfway through a request.
  static constexpr int64_t kMostSlots = 1024;

  std::string Answer(const Json& request) {
    const std::string op = request["op"].String();
    if (op == "open") return Open(request);
    Demand(engine_ != nullptr, "no model is open");
    if (op == "batch") return Batch(request["feeds"].Items());
    Select(request.Integer("slot", 0, limits_.slots - 1));
    if (op == "draft") return MakeDraft(request);
    if (op == "reset") return MoveTo(0, [&] { engine_->Reset(); });
    if (op == "feed") return Feed(request);
    if (op == "prompt") return Prompt(request);
    if (op == "save") return Save(request["path"].String());
    if (op == "restore") return Restore(request["path"].String());
    throw std::runtime_error("unknown op '" + op + "'");
  }

  std::string Open(const Json& request) {
    if (engine_) Need("reopen");
    Demand(request["protocol"].Integer() == 1, "this adapter speaks protocol 1 only");
    engine_.reset();  // Two models may not fit.
    engine_ = open_(request["model"].String());
    try {
      return Start(request);
    } catch (...) {
      engine_.reset();
      throw;
    }
  }

  std::string Start(const Json& request) {
    facts_ = engine_->Describe();
    std::string can;
    for (const std::string& word : facts_.can) {
      Demand(kWords.find(" " + word + " ") != std::string_view::npos,
             "can has '" + word + "', which is none of:" + std::string(kWords));
      can += (can.empty() ? "" : ",") + Quoted(word);
    }
    const Limits wanted = {
        Offers("slots") ? std::min(request.Integer("slots", 1, INT64_MAX), kMostSlots) : 1,
        Offers("rollback") ? request.Integer("max_reject", 0, INT64_MAX) : 0};
    const Limits granted = engine_->Reserve(wanted);
    limits_ = {std::clamp<int64_t>(granted.slots, 1, wanted.slots),
               std::clamp<int64_t>(granted.max_reject, 0, wanted.max_reject)};
    positions_.assign(limits_.slots, 0);
    for (int64_t slot = limits_.slots - 1; slot >= 0; --slot) {
      Select(slot);
      engine_->Reset();
    }
    return Field("protocol", 1) + Field("name", Quoted(facts_.name)) +
           Field("vocab", facts_.vocab) + Field("max_context", facts_.max_context) +
           Field("can", "[" + can + "]") + Field("slots", limits_.slots) +
           Field("max_reject", limits_.max_reject);
  }

  void Select(int64_t slot) {
    slot_ = slot;
    if (Offers("slots")) engine_->Select(slot);
  }

  // A feed, or an entry of a batch, that has been checked.
  struct CheckedFeed {
    BatchEntry entry;
    int64_t reject;
    std::string out;
    int64_t end;  // The position after it.
  };

  CheckedFeed CheckFeed(const Json& request) const {
    const int64_t slot = request.Integer("slot", 0, limits_.slots - 1);
    const int64_t start = KnownPosition(slot);
    Tokens tokens = TokensIn(request, start);
    const auto count = static_cast<int64_t>(tokens.size());
    const std::string wanted = request["logits"].String();
    const bool all = wanted == "all";
    Demand(all || wanted == "last" || wanted == "none", "logits must be all, last or none");
    if (all) Need("all_logits");
    if (start > 0 && count > 1) Need("blocks");
    const int64_t reject = request.Integer("reject", 0, std::min(limits_.max_reject, count - 1));
    Demand(all || reject == 0, "a feed with 'reject' needs all its logits");
    return {{slot, std::move(tokens), all},
            reject,
            wanted == "none" ? "" : request["out"].String(),
            start + count - reject};
  }

  // The engine learns of a rejection only after it has given the logits.
  void Finish(const CheckedFeed& feed, const Logits& logits) {
    const BatchEntry& entry = feed.entry;
    if (!feed.out.empty())
      WriteNpy(feed.out, logits, entry.all ? static_cast<int64_t>(entry.tokens.size()) : 1,
               facts_.vocab);
    if (feed.reject > 0) {
      Select(entry.slot);
      engine_->Rollback(feed.reject);
    }
    positions_[entry.slot] = feed.end;
  }

  std::string Feed(const Json& request) {
    const CheckedFeed feed = CheckFeed(request);
    return MoveTo(feed.end,
                  [&] { Finish(feed, engine_->Feed(feed.entry.tokens, feed.entry.all)); });
  }

  std::string Batch(const std::vector<Json>& requests) {
    Need("slots");
    Demand(!requests.empty(), "feeds must not be empty");
    std::vector<CheckedFeed> feeds;
    std::vector<BatchEntry> entries;
    std::vector<int64_t> ends;
    for (const Json& request : requests) {
      const CheckedFeed& feed = feeds.emplace_back(CheckFeed(request));
      for (const BatchEntry& other : entries)
        Demand(other.slot != feed.entry.slot, "a slot comes twice in the batch");
      if (feed.entry.tokens.size() > 1) Need("ragged");
      entries.push_back(feed.entry);
      ends.push_back(feed.end);
    }
    for (const BatchEntry& entry : entries) positions_[entry.slot] = kUnknown;
    const std::vector<Logits> logits = engine_->FeedBatch(entries);
    Demand(logits.size() == feeds.size(), "FeedBatch must return logits for each entry");
    for (size_t i = 0; i < feeds.size(); ++i) Finish(feeds[i], logits[i]);
    return Field("positions", List(ends));
  }

  std::string MakeDraft(const Json& request) {
    Need("drafts");
    Demand(!request["lead"].text().empty(), "the request lacks a lead");
    Demand(KnownPosition(slot_) > 0, "a draft needs at least one token that was fed");
    const Draft draft =
        engine_->MakeDraft(static_cast<int32_t>(request.Integer("lead", 0, facts_.vocab - 1)));
    if (!request["out"].text().empty())
      WriteNpy(request["out"].String(), draft.logits, static_cast<int64_t>(draft.tokens.size()),
               facts_.vocab);
    for (const float chance : draft.confidence)
      Demand(std::isfinite(chance), "the draft's confidence is not finite");
    return Field("tokens", List(draft.tokens)) + Field("confidence", List(draft.confidence));
  }

  std::string Prompt(const Json& request) {
    Need("prompt");
    const Tokens tokens = TokensIn(request, 0);
    const std::string out = request["out"].String();
    std::pair<Logits, int64_t> result;
    const std::string position = MoveTo(static_cast<int64_t>(tokens.size()), [&] {
      result = engine_->Prompt(tokens);
      WriteNpy(out, result.first, 1, facts_.vocab);
    });
    return position + Field("reused", result.second);
  }

  // A snapshot is a folder with the engine's `state`, and the `position`, which is written last.
  std::string Save(const std::filesystem::path& folder) {
    Need("snapshots");
    const int64_t position = KnownPosition(slot_);
    std::filesystem::create_directories(folder);
    for (const char* name : {"position", "state"}) std::filesystem::remove_all(folder / name);
    engine_->Save(folder / "state");
    Demand(!(std::ofstream(folder / "position") << position << std::flush).fail(),
           "cannot write into " + folder.string());
    uintmax_t bytes = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder))
      bytes += entry.is_regular_file() ? entry.file_size() : 0;
    return Field("bytes", static_cast<int64_t>(bytes));
  }

  std::string Restore(const std::filesystem::path& folder) {
    Need("snapshots");
    int64_t position = 0;
    Demand(!(std::ifstream(folder / "position") >> position).fail(),
           folder.string() + " is not a snapshot");
    return MoveTo(position, [&] { engine_->Restore(folder / "state"); });
  }

  Tokens TokensIn(const Json& request, int64_t start) const {
    Tokens tokens;
    for (const Json& item : request["tokens"].Items()) {
      const int64_t token = item.Integer();
      Demand(token >= 0 && token < facts_.vocab, "a token is outside the vocabulary");
      tokens.push_back(static_cast<int32_t>(token));
    }
    Demand(!tokens.empty(), "tokens must not be empty");
    Demand(start + static_cast<int64_t>(tokens.size()) <= facts_.max_context,
           "the tokens go past max_context");
    return tokens;
  }

  bool Offers(const std::string& word) const {
    return std::count(facts_.can.begin(), facts_.can.end(), word) > 0;
  }
  void Need(const std::string& word) const {
    Demand(Offers(word), "this engine does not offer '" + word + "'");
  }

  int64_t KnownPosition(int64_t slot) const {
    Demand(positions_[slot] != kUnknown,
           "an earlier request failed halfway: reset or restore first");
    return positions_[slot];
  }

  // Of the selected slot.
  std::string MoveTo(int64_t position, const std::function<void()>& work) {
    positions_[slot_] = kUnknown;
    work();
    return Field("position", positions_[slot_] = position);
  }

  Opener open_;
  std::unique_ptr<Engine> engine_;
  Facts facts_{};
  Limits limits_{1, 0};
  std::vector<int64_t> positions_;  // By slot.
  int64_t slot_ = 0;
};

}  // namespace detail

// Answers requests until the input ends, and returns the exit status. From this call on, standard
// output goes to standard error and standard input is empty, so the engine may print what it likes.
// `open_seconds` is how long `open` may take, if that is longer than the harness would wait.
inline int Serve(Opener open, int64_t open_seconds = 0) {
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
  const File requests(fdopen(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3), "r"), std::fclose);
  const File replies(fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3), "w"), std::fclose);
  if (!requests || !replies || std::freopen("/dev/null", "r", stdin) == nullptr ||
      dup2(STDERR_FILENO, STDOUT_FILENO) < 0) {
    std::perror("lockstep_adapter");
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);  // The log keeps what precedes a crash.
  detail::Session session([&, open = std::move(open)](const std::string& folder) {
    if (open_seconds > 0) {
      const std::string event =
          R"({"event":"opening")" + detail::Field("seconds", open_seconds) + "}\n";
      std::fputs(event.c_str(), replies.get());
      std::fflush(replies.get());
    }
    return open(folder);
  });
  std::fputc('\n', replies.get());  // Half a line that was printed before would swallow a reply.
  std::string line;
  for (int c = 0; c != EOF;) {
    line.clear();
    while ((c = getc_unlocked(requests.get())) != EOF && c != '\n') line += static_cast<char>(c);
    if (detail::Json(line).text().empty()) continue;
    std::fputs(session.Reply(line).c_str(), replies.get());
    if (std::fflush(replies.get()) != 0) return 1;
  }
  return 0;
}

}  // namespace lockstep_adapter

#endif  // LOCKSTEP_ADAPTER_LOCKSTEP_ADAPTER_H_
