#include "base/units.h"
#include "cli/front.h"
#include "harness/protocol/generations.h"

namespace lockstep::cli {
namespace {

struct ServeFlags {
  FrontFlags front;
  std::string host = "127.0.0.1";
  int port = 8000;
  std::string api_key, max_tokens, max_context;
  std::string seed = "0";
  std::string max_request = "16M";
  int64_t parallel = 4;
  int64_t queue = 32;
  double keep_alive = 5;
};

Json CountOrNull(const std::string& text, std::string_view flag) {
  return text.empty() ? Json() : Json(ParseCount(text, flag));
}

}  // namespace

Action ServeCommand(CLI::App& app) {
  const auto flags = std::make_shared<ServeFlags>();
  flags->front.Add(app);
  app.add_option("--fault", flags->front.fault, "Plant this fault, to try a check of the server")
      ->excludes("--engine");
  app.option_defaults()->always_capture_default();
  app.add_option("--port", flags->port, "0 takes a free one")->check(CLI::Range(0, 65535));
  app.add_option("--host", flags->host, "The address to listen on; any but loopback needs a key");
  app.add_option("--api-key", flags->api_key, "The key that clients must send")
      ->envname("LOCKSTEP_API_KEY");
  app.add_option("--seed", flags->seed, "For requests that name none: a number, or 'random'");
  app.add_option("--max-tokens", flags->max_tokens, "End every reply after this many tokens");
  app.add_option("--max-context", flags->max_context,
                 "Most tokens in a prompt and its reply; by default the model's limit");
  app.add_option("--max-request", flags->max_request, "The largest request body");
  app.add_option("--parallel", flags->parallel, "Replies that are worked on at once")
      ->check(CLI::Range(int64_t{1}, kMaxGenerations));
  app.add_option("--queue", flags->queue, "Further requests that may wait")
      ->check(CLI::Range(0, 4096));
  app.add_option("--keep-alive", flags->keep_alive, "Seconds between the pings in a stream");

  return [flags](const Knobs& /*knobs*/) -> Verdict {
    if (!(flags->keep_alive >= 0.01 && flags->keep_alive <= 3600))
      Refuse("--keep-alive: must be from 0.01 to 3,600");
    flags->front.Become("serve",
                        {{"host", flags->host},
                         {"port", flags->port},
                         {"api_key", flags->api_key},
                         {"seed", flags->seed == "random" ? Json() : Json(ParseSeed(flags->seed))},
                         {"max_tokens", CountOrNull(flags->max_tokens, "--max-tokens")},
                         {"max_context", CountOrNull(flags->max_context, "--max-context")},
                         {"max_request_bytes", ParseBytes(flags->max_request, "--max-request")},
                         {"parallel", flags->parallel},
                         {"queue", flags->queue},
                         {"keep_alive_seconds", flags->keep_alive}});
  };
}

}  // namespace lockstep::cli
