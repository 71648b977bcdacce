#include "suites/worker.h"

#include <limits>

#include "golden/npy.h"
#include "model/json.h"

namespace lockstep {
namespace {

// False at the end of the input. Keeps no more than one byte past the limit.
bool ReadRequestLine(std::FILE* in, std::string& line) {
  line.clear();
  int c = 0;
  while ((c = getc_unlocked(in)) != EOF && c != '\n') {
    if (std::ssize(line) <= kMaxRequestBytes) line += static_cast<char>(c);
  }
  return c != EOF || !line.empty();
}

Path PathIn(const Field& field) {
  if (field.Text().empty() || field.Text().find('\0') != std::string::npos)
    field.Reject("must be a path");
  return field.Text();
}

std::vector<int32_t> TokensIn(const Field& field) {
  using Limits = std::numeric_limits<int32_t>;
  const std::vector<int64_t> wide = field.Integers(Limits::min(), Limits::max());
  return {wide.begin(), wide.end()};
}

class Worker {
 public:
  explicit Worker(const std::function<Served(const std::string&)>& open) : open_(open) {}

  Json Reply(const std::string& line) {
    Json reply = {{"id", nullptr}};
    try {
      if (std::ssize(line) > kMaxRequestBytes) {
        Refuse("request: longer than the limit of {} MiB", kMaxRequestBytes >> 20);
      }
      const Json json = ParseJson(line, "request");
      const Field request(json, "request");
      if (request.Has("id")) reply["id"] = request["id"].json();
      reply.update(Answer(request));
    } catch (const std::bad_alloc&) {
      reply["error"] = "out of memory";
    } catch (const std::runtime_error& error) {
      reply["error"] = error.what();
    }
    return reply;
  }

 private:
  Json Answer(const Field& request) {
    const std::string& op = request["op"].Text();
    if (op == "open") return Open(request);
    if (!served_.subject) Refuse("no model is open: 'open' comes first");
    Subject& subject = *served_.subject;
    if (op == "save") return {{"bytes", subject.Save(PathIn(request["path"]))}};
    if (op == "prompt") return Prompt(request);
    if (op == "reset") {
      subject.Reset();
    } else if (op == "feed") {
      Feed(request);
    } else if (op == "restore") {
      subject.Restore(PathIn(request["path"]));
    } else {
      request["op"].Reject("must be open, reset, feed, save, restore or prompt");
    }
    return {{"position", subject.position()}};
  }

  Json Open(const Field& request) {
    if (served_.subject) Refuse("a model is open already: 'open' comes once");
    request["protocol"].Integer(1, 1);
    served_ = open_(PathIn(request["model"]));
    Json can = {"blocks", "all_logits", "invariant"};
    if (served_.snapshots) can.push_back("snapshots");
    if (served_.prompts) can.push_back("prompt");
    return {{"protocol", 1},
            {"name", served_.name},
            {"vocab", served_.model.config().vocab},
            {"max_context", served_.model.config().max_context},
            {"can", can}};
  }

  Json Prompt(const Field& request) const {
    if (!served_.prompts) Refuse("{} has no prefix cache, and takes no 'prompt'", served_.name);
    const std::vector<int32_t> tokens = TokensIn(request["tokens"]);
    const Config& config = served_.model.config();
    CheckBlock(config, 0, tokens);
    OverwrittenFile out(PathIn(request["out"]));
    const auto log = [](const std::string& line) { std::fputs((line + "\n").c_str(), stderr); };
    const PromptResult result = served_.subject->Prompt(tokens, log).value();
    WriteNpy(result.logits, config.vocab, out);
    return {{"position", served_.subject->position()},
            {"reused", result.reused},
            {"computed", result.computed}};
  }

  void Feed(const Field& request) const {
    const std::vector<int32_t> tokens = TokensIn(request["tokens"]);
    const std::string& wanted = request["logits"].Text();
    if (wanted == "none") {
      served_.subject->Feed(tokens, Logits::kNone);
      return;
    }
    if (wanted != "all" && wanted != "last") request["logits"].Reject("must be all, last or none");
    // A block that is refused, for its tokens or for its path, leaves the sequence as it was.
    const Config& config = served_.model.config();
    CheckBlock(config, served_.subject->position(), tokens);
    OverwrittenFile out(PathIn(request["out"]));
    WriteNpy(served_.subject->Feed(tokens, wanted == "all" ? Logits::kAll : Logits::kLast),
             config.vocab, out);
  }

  const std::function<Served(const std::string&)>& open_;
  Served served_;
};

}  // namespace

void Serve(std::FILE* in, std::FILE* out, const std::function<Served(const std::string&)>& open) {
  Worker worker(open);
  for (std::string line; ReadRequestLine(in, line);) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    fmt::print(out, "{}\n", DumpJson(worker.Reply(line)));
    std::fflush(out);
  }
}

}  // namespace lockstep
