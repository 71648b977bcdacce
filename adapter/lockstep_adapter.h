// Serves a C++ engine to `lockstep check --engine`. Copy this one file into your project. It needs
// C++17 and POSIX, and no library. docs/adapter.md has an example.
#ifndef LOCKSTEP_ADAPTER_LOCKSTEP_ADAPTER_H_
#define LOCKSTEP_ADAPTER_LOCKSTEP_ADAPTER_H_

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <memory>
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
  // Any of blocks, all_logits, snapshots, prompt, logprobs, invariant and reopen.
  std::vector<std::string> can;
};

// One sequence of one checkpoint. An exception becomes the error reply to the request.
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
    const char* const end = text_.data() + text_.size();
    const std::from_chars_result read = std::from_chars(text_.data(), end, value);
    Demand(read.ec == std::errc() && read.ptr == end, "the request lacks a whole number");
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
      fields = Field("error", Quoted(error.what()));
    }
    return "{\"id\":" + id + fields + "}\n";
  }

 private:
  static constexpr int64_t kUnknown = -1;  // The engine has failed halfway through a request.

  std::string Answer(const Json& request) {
    const std::string op = request["op"].String();
    if (op == "open") return Open(request);
    Demand(engine_ != nullptr, "no model is open");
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
    std::unique_ptr<Engine> engine = open_(request["model"].String());
    facts_ = engine->Describe();
    MoveTo(0, [&] { engine->Reset(); });
    engine_ = std::move(engine);
    std::string can;
    for (const std::string& word : facts_.can) can += (can.empty() ? "" : ",") + Quoted(word);
    return Field("protocol", 1) + Field("name", Quoted(facts_.name)) +
           Field("vocab", facts_.vocab) + Field("max_context", facts_.max_context) +
           Field("can", "[" + can + "]");
  }

  std::string Feed(const Json& request) {
    const Tokens tokens = TokensIn(request, KnownPosition());
    const auto count = static_cast<int64_t>(tokens.size());
    const std::string wanted = request["logits"].String();
    const bool all = wanted == "all";
    Demand(all || wanted == "last" || wanted == "none", "logits must be all, last or none");
    if (all) Need("all_logits");
    if (position_ > 0 && count > 1) Need("blocks");
    const std::string out = wanted == "none" ? "" : request["out"].String();
    return MoveTo(position_ + count, [&] {
      const Logits logits = engine_->Feed(tokens, all);
      if (wanted != "none") WriteNpy(out, logits, all ? count : 1, facts_.vocab);
    });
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
    const int64_t position = KnownPosition();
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

  void Need(const std::string& word) const {
    Demand(std::count(facts_.can.begin(), facts_.can.end(), word) > 0,
           "this engine does not offer '" + word + "'");
  }

  int64_t KnownPosition() const {
    Demand(position_ != kUnknown, "an earlier request failed halfway: reset or restore first");
    return position_;
  }

  std::string MoveTo(int64_t position, const std::function<void()>& work) {
    position_ = kUnknown;
    work();
    return Field("position", position_ = position);
  }

  Opener open_;
  std::unique_ptr<Engine> engine_;
  Facts facts_{};
  int64_t position_ = kUnknown;
};

}  // namespace detail

// Answers requests until the input ends, and returns the exit status. From this call on, standard
// output goes to standard error and standard input is empty, so the engine may print what it likes.
inline int Serve(Opener open) {
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
  const File requests(fdopen(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3), "r"), std::fclose);
  const File replies(fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3), "w"), std::fclose);
  if (!requests || !replies || std::freopen("/dev/null", "r", stdin) == nullptr ||
      dup2(STDERR_FILENO, STDOUT_FILENO) < 0) {
    std::perror("lockstep_adapter");
    return 2;
  }
  detail::Session session(std::move(open));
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
