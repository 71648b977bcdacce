#include "harness/protocol/worker.h"

#include <cmath>
#include <limits>
#include <list>

#include "base/json.h"
#include "base/stopwatch.h"
#include "golden/npy.h"
#include "harness/protocol/generations.h"
#include "model/presets.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxGeneratedLogits = int64_t{1} << 26;

// False at the end of the input. A line that cannot be kept is read to its end, and `trouble` says
// why.
bool ReadRequestLine(std::FILE* in, std::string& line, std::string_view& trouble) {
  line = trouble = "";
  int c = 0;
  while ((c = getc_unlocked(in)) != EOF && c != '\n') {
    if (std::ssize(line) == kMaxRequestBytes) trouble = "request: longer than the limit of 256 MiB";
    try {
      if (trouble.empty()) line += static_cast<char>(c);
    } catch (const std::bad_alloc&) {
      trouble = "out of memory";
    }
  }
  return c != EOF || !line.empty();
}

// Takes the token ids out of a request while it is parsed. As JSON values they would take four
// times the memory, and freeing those takes more still, which ends the process if there is none.
class TokenSieve {
 public:
  bool operator()(int depth, Json::parse_event_t event, const Json& value) {
    if (depth == 1 && event == Json::parse_event_t::key) {
      inside_ = value == "tokens";
      if (inside_) tokens_.clear();
    }
    const bool id = inside_ && depth == 2 && event == Json::parse_event_t::value &&
                    value.is_number() && std::abs(value.get<double>()) < 0x1p31 &&
                    value.get<double>() == value.get<int32_t>();
    try {
      if (id && !starved_) tokens_.push_back(value.get<int32_t>());
    } catch (const std::bad_alloc&) {
      starved_ = true;  // The request's id may still be to come.
    }
    return !id;
  }

  // `rest` is what the request has left of the list.
  const std::vector<int32_t>& Tokens(const Field& rest) const {
    if (starved_) throw std::bad_alloc();
    if (rest.json() != Json::array()) {
      const Json& odd = rest.json().is_array() ? rest.json().front() : rest.json();
      Refuse(
          "request: tokens must be a list of whole numbers within the vocabulary, and cannot hold "
          "{}",
          Excerpt(DumpJson(odd)));
    }
    return tokens_;
  }

 private:
  std::vector<int32_t> tokens_;
  bool inside_ = false;
  bool starved_ = false;
};

Path PathIn(const Field& field) {
  if (field.Text().empty() || field.Text().find('\0') != std::string::npos)
    field.Reject("must be a path");
  return field.Text();
}

// Adds to `reply` what `answer` returns, or else the error that it throws.
void AddAnswer(Json& reply, const std::function<Json()>& answer) {
  try {
    reply.update(answer());
  } catch (const std::bad_alloc&) {
    reply["error"] = "out of memory";
  } catch (const std::runtime_error& error) {
    reply["error"] = error.what();
  }
}

GenerateOptions GenerateOptionsIn(const Field& request) {
  GenerateOptions options;
  Sampling& sampling = options.sampling;
  options.max_tokens = request["max_tokens"].Integer(0, INT32_MAX);
  if (request.Has("temperature")) sampling.temperature = request["temperature"].Number(0, 100);
  if (request.Has("top_p")) sampling.top_p = request["top_p"].Number(0, 1);
  if (request.Has("top_k")) sampling.top_k = request["top_k"].Integer(0, INT32_MAX);
  if (request.Has("seed")) sampling.seed = request["seed"].Unsigned();
  if (request.Has("stop_tokens")) {
    const std::vector<int64_t> stops = request["stop_tokens"].Integers(0, INT32_MAX);
    options.stop_tokens.emplace(stops.begin(), stops.end());
  }
  if (request.Has("cache_salt")) options.cache_salt = request["cache_salt"].Text();
  return options;
}

// The logits of a reply, which go to a file at its end.
struct ReplyLogits {
  explicit ReplyLogits(const Path& out) : file(out) {}

  OverwrittenFile file;
  std::vector<float> rows;
};

// A feed, or an entry of a batch, once all that can be checked beforehand has been.
struct CheckedFeed {
  SlotFeed feed;
  Path out;  // Empty without logits.
};

Json EventOf(const Json& id, const Generation& so_far) {
  if (!so_far.tokens.empty())
    return {{"id", id}, {"event", "token"}, {"token", so_far.tokens.back()}};
  return {
      {"id", id}, {"event", "prompt"}, {"reused", so_far.reused}, {"computed", so_far.computed}};
}

class Worker {
 public:
  Worker(std::FILE* out, const std::function<WorkerEngine(const std::string&)>& open)
      : out_(out), open_(open) {}

  void Take(const std::string& line, std::string_view trouble) {
    const Stopwatch stopwatch;
    Json reply = {{"id", nullptr}};
    bool answered_later = false;
    AddAnswer(reply, [&] {
      if (!trouble.empty()) Refuse("{}", trouble);
      sieve_ = {};
      const Json json = ParseJson(line, "request", std::ref(sieve_));
      const Field request(json, "request");
      if (request.Has("id")) reply["id"] = request["id"].json();
      if (request["op"].Text() != "generate") return Answer(request);
      Generate(reply["id"], request);
      answered_later = true;
      return Json::object();
    });
    for (const double until = stopwatch.seconds() / (1 - engine_.slowdown);
         stopwatch.seconds() < until;) {
    }
    if (!answered_later) Send(reply);
  }

 private:
  // Any thread may call it: a stream keeps each write whole. False if nobody reads any more.
  bool Send(const Json& message) const {
    const std::string line = DumpJson(message) + "\n";
    return std::fwrite(line.data(), line.size(), 1, out_) == 1 && std::fflush(out_) == 0;
  }

  Subject& OpenSubject() const {
    if (!engine_.subject) Refuse("no model is open: 'open' comes first");
    return *engine_.subject;
  }

  void Generate(const Json& id, const Field& request) {
    Subject& subject = OpenSubject();
    if (!engine_.generates) Refuse("this worker does not offer 'generate'");
    std::vector<int32_t> prompt = sieve_.Tokens(request["tokens"]);
    GenerateOptions options = GenerateOptionsIn(request);
    if (request.Has("stream") && request["stream"].Boolean())
      options.progress = [this, id](const Generation& so_far) { return Send(EventOf(id, so_far)); };
    if (!generations_) generations_.emplace(subject.NewScheduler().value(), LogToStandardError);
    generations_->DemandRoomFor(id);

    const int64_t vocab = engine_.model.config().vocab;
    std::shared_ptr<ReplyLogits> logits;
    if (request.Has("out")) {
      if (options.max_tokens > kMaxGeneratedLogits / vocab)
        Refuse("with 'out', max_tokens may be at most {}", kMaxGeneratedLogits / vocab);
      logits = std::make_shared<ReplyLogits>(PathIn(request["out"]));
      options.on_logits = [logits](std::span<const float> row) {
        logits->rows.insert(logits->rows.end(), row.begin(), row.end());
      };
    }
    generations_->Start(id, std::move(prompt), std::move(options),
                        [this, id, logits, vocab](std::future<Generation>& generation) {
                          Json reply = {{"id", id}};
                          AddAnswer(reply, [&] {
                            Json fields = GenerationJson(generation.get());
                            if (logits) WriteNpy(logits->rows, vocab, logits->file);
                            return fields;
                          });
                          Send(reply);
                        });
  }

  Json Answer(const Field& request) {
    const std::string& op = request["op"].Text();
    if (op == "open") return Open(request);
    Subject& subject = OpenSubject();
    if (op == "cancel") {
      const Json target = request["target"].json();
      return {{"cancelled", generations_ && generations_->Cancel(target)}};
    }
    RefuseWhileGenerating(request);
    if (op == "batch") return Batch(request);
    subject.Select(SlotIn(request));
    if (op == "draft") return MakeDraft(request);
    if (op == "save") return {{"bytes", subject.Save(PathIn(request["path"]))}};
    if (op == "prompt") return Prompt(request);
    if (const std::optional<DeviceUse> use = op == "memory" ? subject.UseOfDevice() : std::nullopt)
      return {{"device_bytes", use->bytes},
              {"device_peak_bytes", use->peak_bytes},
              {"device_seconds", use->busy_seconds}};
    if (op == "counters" && engine_.work)
      return {{"work", engine_.work->ByName()}, {"committed_bytes", subject.CommittedBytes()}};
    if (op == "reset") {
      subject.Reset();
    } else if (op == "feed") {
      Feed(std::array{CheckFeed(request, sieve_.Tokens(request["tokens"]))});
    } else if (op == "restore") {
      subject.Restore(PathIn(request["path"]));
    } else {
      request["op"].Reject("must be open, reset, feed, save, restore, or one that 'can' names");
    }
    return {{"position", subject.position()}};
  }

  // Waiting for the generations would leave a later 'cancel' unread.
  void RefuseWhileGenerating(const Field& request) {
    if (generations_ && generations_->AnyRunning())
      request["op"].Reject("must be generate or cancel while a generation is running");
  }

  Json Open(const Field& request) {
    RefuseWhileGenerating(request);
    request["protocol"].Integer(1, 1);
    const Path folder = PathIn(request["model"]);
    const auto granted = [&](const char* key, int64_t least, int64_t most) {
      return request.Has(key) ? std::min(request[key].Integer(least, INT64_MAX), most) : least;
    };
    limits_ = {granted("slots", 1, kMostSlotLimits.slots),
               granted("max_reject", 0, kMostSlotLimits.max_reject)};
    generations_.reset();
    engine_ = {};  // Two models may not fit.
    WorkerEngine opened = open_(folder);
    opened.subject->Reserve(limits_);
    engine_ = std::move(opened);
    Json can = Json::array({"blocks", "all_logits", "reopen", "slots", "ragged", "rollback"});
    if (engine_.model.config().has_draft()) can.push_back("drafts");
    if (engine_.invariant) can.push_back("invariant");
    if (engine_.snapshots) can.push_back("snapshots");
    if (engine_.prompts) can.push_back("prompt");
    if (engine_.generates) can.push_back("generate");
    if (engine_.work) can.push_back("counters");
    if (engine_.subject->UseOfDevice()) can.push_back("memory");
    return {{"protocol", 1},
            {"name", engine_.name},
            {"vocab", engine_.model.config().vocab},
            {"max_context", engine_.model.config().max_context},
            {"can", can},
            {"slots", limits_.slots},
            {"max_reject", limits_.max_reject},
            {"synthetic", IsPreset(engine_.model.name) || engine_.model.config().synthetic},
            {"build",
             {{"commit", Commit()},
              {"isa", engine_.isa},
              {"threads", engine_.threads},
              {"exact", engine_.exact}}}};
  }

  Json Prompt(const Field& request) const {
    if (!engine_.prompts) Refuse("{} has no prefix cache, and takes no 'prompt'", engine_.name);
    const std::vector<int32_t>& tokens = sieve_.Tokens(request["tokens"]);
    const Config& config = engine_.model.config();
    CheckBlock(config, 0, tokens);
    OverwrittenFile out(PathIn(request["out"]));
    const PromptResult result = engine_.subject->Prompt(tokens, LogToStandardError).value();
    WriteNpy(result.logits, config.vocab, out);
    return {{"position", engine_.subject->position()},
            {"reused", result.reused},
            {"computed", result.computed}};
  }

  int64_t SlotIn(const Field& request) const {
    return request.Has("slot") ? request["slot"].Integer(0, limits_.slots - 1) : 0;
  }

  CheckedFeed CheckFeed(const Field& request, std::span<const int32_t> tokens) const {
    const auto* const word = std::ranges::find(kLogitsWords, request["logits"].Text());
    if (word == kLogitsWords.end()) request["logits"].Reject("must be all, last or none");
    SlotFeed feed{SlotIn(request), tokens, static_cast<Logits>(word - kLogitsWords.begin())};
    engine_.subject->Select(feed.slot);
    const Config& config = engine_.model.config();
    const int64_t position = engine_.subject->position();
    request.Has("slot") ? CheckBlock(config, position, tokens, fmt::format("slot {}", feed.slot))
                        : CheckBlock(config, position, tokens);
    if (request.Has("reject")) feed.reject = request["reject"].Integer(0, INT64_MAX);
    if (feed.reject > std::min<int64_t>(limits_.max_reject, std::ssize(tokens) - 1)) {
      request["reject"].Reject(
          fmt::format("must be within the max_reject of 'open', which is {}, and leave a token",
                      limits_.max_reject));
    }
    if (feed.reject > 0 && feed.logits != Logits::kAll)
      request["logits"].Reject("must be all with 'reject'");
    return {feed, feed.logits == Logits::kNone ? Path() : PathIn(request["out"])};
  }

  // A path that is refused leaves every sequence as it was.
  void Feed(std::span<const CheckedFeed> checked) const {
    std::vector<SlotFeed> feeds;
    std::vector<std::optional<OverwrittenFile>> files(checked.size());
    for (const auto& [feed, out] : checked) {
      if (!out.empty()) files[feeds.size()].emplace(out);
      feeds.push_back(feed);
    }
    const std::vector<std::vector<float>> logits = engine_.subject->FeedBatch(feeds);
    for (size_t i = 0; i < files.size(); ++i) {
      if (std::optional<OverwrittenFile>& file = files[i])
        WriteNpy(logits[i], engine_.model.config().vocab, *file);
    }
  }

  Json Batch(const Field& request) const {
    const std::vector<Field> entries = request["feeds"].Items();
    if (entries.empty()) request["feeds"].Reject("must not be empty");
    std::list<std::vector<int32_t>> tokens;
    std::vector<CheckedFeed> checked;
    for (const Field& entry : entries) {
      const std::vector<int64_t> ids = entry["tokens"].Integers(0, INT32_MAX);
      const CheckedFeed next = CheckFeed(entry, tokens.emplace_back(ids.begin(), ids.end()));
      for (const CheckedFeed& other : checked) {
        if (other.feed.slot == next.feed.slot)
          Refuse("request: slot {} comes twice in the batch", next.feed.slot);
        if (other.out == next.out && !next.out.empty())
          entry["out"].Reject("another entry has that path");
      }
      checked.push_back(next);
    }
    Feed(checked);
    Json positions;
    for (const CheckedFeed& entry : checked) {
      engine_.subject->Select(entry.feed.slot);
      positions.push_back(engine_.subject->position());
    }
    return {{"positions", positions}};
  }

  Json MakeDraft(const Field& request) const {
    const int64_t vocab = engine_.model.config().vocab;
    const Draft draft =
        engine_.subject->MakeDraft(static_cast<int32_t>(request["lead"].Integer(0, vocab - 1)));
    if (request.Has("out")) {
      OverwrittenFile out(PathIn(request["out"]));
      WriteNpy(draft.logits, vocab, out);
    }
    return {{"tokens", draft.tokens}, {"confidence", draft.confidence}};
  }

  std::FILE* out_;
  const std::function<WorkerEngine(const std::string&)>& open_;
  WorkerEngine engine_;
  TokenSieve sieve_;
  SlotLimits limits_;
  std::optional<Generations> generations_;  // Last, as its thread uses the rest.
};

}  // namespace

std::string WorkerArguments(Revision revision, std::string_view fault) {
  return fmt::format("worker --revision {}{}{}", Name(revision), fault.empty() ? "" : " --fault ",
                     fault);
}

void LogToStandardError(const std::string& line) { std::fputs((line + "\n").c_str(), stderr); }

Json GenerationJson(const Generation& reply) {
  Json json = {{"tokens", reply.tokens},
               {"finish", Name(reply.finish)},
               {"reused", reply.reused},
               {"computed", reply.computed}};
  if (reply.stop_token) json["stop_token"] = *reply.stop_token;
  if (reply.drafted > 0) {
    json.update({{"drafted", reply.drafted},
                 {"accepted", reply.accepted},
                 {"acceptance_rate", reply.acceptance_rate()}});
  }
  return json;
}

void Serve(std::FILE* in, std::FILE* out,
           const std::function<WorkerEngine(const std::string&)>& open) {
  Worker worker(out, open);
  std::string_view trouble;
  for (std::string line; ReadRequestLine(in, line, trouble);) {
    if (trouble.empty() && line.find_first_not_of(" \t\r") == std::string::npos) continue;
    worker.Take(line, trouble);
  }
}

}  // namespace lockstep
