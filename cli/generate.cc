#include "base/units.h"
#include "cli/front.h"
#include "harness/protocol/worker.h"

namespace lockstep::cli {
namespace {

constexpr int64_t kMaxPromptBytes = int64_t{16} << 20;

struct GenerateFlags {
  FrontFlags front;
  std::string text, text_file, tokens, system;
  std::string max_tokens = "256";
  std::string seed = "0";
  Sampling sampling;
  std::vector<int32_t> stop_tokens;
  bool raw = false;
  bool no_stop = false;
  bool json = false;

  GenerateOptions Options() const {
    GenerateOptions options{std::min(ParseCount(max_tokens, "--max-tokens"), kMaxContext),
                            sampling};
    options.sampling.seed = ParseSeed(seed);
    CheckSampling(options.sampling);
    if (no_stop || !stop_tokens.empty()) options.stop_tokens = stop_tokens;
    return options;
  }
};

// The same prompt, whichever system saved it.
std::string ReadPromptText(const std::string& path) {
  const std::string saved =
      DecodeText(ReadFile(path == "-" ? "/dev/stdin" : path, kMaxPromptBytes));
  std::string text;
  for (size_t i = 0; i < saved.size(); ++i) {
    if (saved.compare(i, 2, "\r\n") != 0) text += saved[i] == '\r' ? '\n' : saved[i];
  }
  text.erase(text.find_last_not_of('\n') + 1);
  return text.erase(0, text.find_first_not_of('\n'));
}

Verdict GenerateIds(const GenerateFlags& flags, GenerateOptions options, const Knobs& knobs) {
  const Model model = flags.front.model.Open(knobs);
  const std::vector<int32_t> prompt = ReadTokens(flags.tokens, model.config());
  // On a terminal, the log would break into the reply's line.
  std::optional<std::string> held_back;
  const auto log = [&](const std::string& line) {
    held_back ? void(*held_back += line + "\n") : LogToStandardError(line);
  };
  if (!flags.json) {
    options.progress = [&](const Generation& so_far) {
      if (so_far.tokens.empty()) return true;
      if (!held_back) held_back.emplace();
      fmt::print("{}{}", so_far.tokens.size() > 1 ? " " : "", so_far.tokens.back());
      return std::fflush(stdout) == 0;
    };
  }
  const Generation reply = EngineSubject(model, knobs)->Generate(prompt, options, log).value();
  fmt::print("{}\n", flags.json ? DumpJson(GenerationJson(reply)) : "");
  std::fflush(stdout);
  std::fputs(held_back.value_or("").c_str(), stderr);
  return Verdict::kPass;
}

[[noreturn]] void GenerateText(const GenerateFlags& flags, const GenerateOptions& options) {
  const bool filed = !flags.text_file.empty();
  const std::string text = filed ? ReadPromptText(flags.text_file) : flags.text;
  const std::string source = filed ? flags.text_file : "the text";
  if (text.empty()) Refuse("{}: it is empty", source);
  if (Json::parse(DumpJson(text)) != text || text.find('\0') != std::string::npos)
    Refuse("{}: not text in UTF-8, or in UTF-16 with a byte-order mark", source);
  Json request = {{"max_tokens", options.max_tokens},
                  {"temperature", options.sampling.temperature},
                  {"top_p", options.sampling.top_p},
                  {"top_k", options.sampling.top_k},
                  {"seed", options.sampling.seed}};
  if (options.stop_tokens) request["stop_tokens"] = *options.stop_tokens;
  flags.front.Become("generate", {{"text", text},
                                  {"system", flags.system},
                                  {"raw", flags.raw},
                                  {"json", flags.json},
                                  {"options", request}});
}

}  // namespace

Action GenerateCommand(CLI::App& app) {
  const auto flags = std::make_shared<GenerateFlags>();
  flags->front.Add(app);
  app.add_option("TEXT,--text", flags->text, "The user's message");
  app.add_option("--text-file", flags->text_file, "A file that holds it, or - for standard input");
  app.add_option("--system", flags->system, "The system prompt");
  app.add_flag("--raw", flags->raw, "Continue the text as it is, without the chat format")
      ->excludes("--system", "--thinking");
  app.add_option(
         "--tokens", flags->tokens,
         "A file of token ids, or - for standard input. Ids come out, and no Python is needed")
      ->excludes("--system", "--raw", "--thinking", "--engine");
  app.add_flag("--json", flags->json, "Print one object at the end, with the ids and the counts");
  app.add_option("--stop-tokens", flags->stop_tokens,
                 "Ids that end the reply, in place of the usual one")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_flag("--no-stop", flags->no_stop, "No token ends the reply")->excludes("--stop-tokens");
  app.option_defaults()->always_capture_default();
  app.add_option("--max-tokens", flags->max_tokens, "The longest reply");
  app.add_option("--temperature", flags->sampling.temperature, "0 takes the likeliest token");
  app.add_option("--top-k", flags->sampling.top_k, "Draw from this many tokens; 0 is all");
  app.add_option("--top-p", flags->sampling.top_p, "Draw from this share of the probability");
  app.add_option("--seed", flags->seed, "Of the draws");

  return [flags, &app](const Knobs& knobs) {
    if (app.count("--text") + app.count("--text-file") + app.count("--tokens") != 1)
      Refuse("generate needs exactly one of a text, --text-file and --tokens (see --help)");
    const GenerateOptions options = flags->Options();
    if (options.sampling.temperature == 0 &&
        app.count("--seed") + app.count("--top-k") + app.count("--top-p") > 0 &&
        app.count("--temperature") == 0)
      fmt::print(stderr, "lockstep: warning: nothing is drawn without a --temperature\n");
    if (app.count("--tokens") == 0) GenerateText(*flags, options);
    return GenerateIds(*flags, options, knobs);
  };
}

}  // namespace lockstep::cli
