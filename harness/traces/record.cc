#include "harness/traces/record.h"

#include <charconv>
#include <cstring>

#include "base/units.h"
#include "golden/trace_file.h"
#include "harness/cases/case.h"
#include "model/fingerprint.h"
#include "model/presets.h"

namespace lockstep {
namespace {

constexpr std::string_view kGoldenFormat = "1";
constexpr uint64_t kGoldenSeed = 0;

// Refuses before hours of work, not after.
void CheckTraceSize(const Config& config, int64_t tokens, bool taps) {
  int64_t values = config.vocab;
  for (size_t i = 0; taps && i < static_cast<size_t>(Stage::kFinalStream); ++i) {
    int64_t size = config.layer_count();
    for (const int64_t axis : StageShape(config, static_cast<Stage>(i))) size *= axis;
    values += size;
  }
  const int64_t most = kMaxTraceBytes / 4 / values;
  if (tokens > most) {
    Refuse("a trace may take {}, which is {} tokens of this model {} taps, not {}",
           ByteSize(kMaxTraceBytes), WithCommas(most), taps ? "with" : "without",
           WithCommas(tokens));
  }
}

}  // namespace

Trace RecordTrace(const Model& model, Subject& subject, const std::vector<int32_t>& tokens,
                  int64_t block, bool taps) {
  const Config& config = model.config();
  const int64_t count = std::ssize(tokens);
  CheckBlock(config, subject.position(), tokens);
  CheckTraceSize(config, count, taps);
  Trace trace;
  trace.attributes = {{"model", model.name},
                      {"revision", std::string(Name(model.revision))},
                      {"arithmetic", std::to_string(kArithmeticVersion)}};
  trace.datasets["tokens"] = Dataset::Of({count}, tokens);
  Dataset& logits = trace.datasets["logits"] = {{count, config.vocab}, false, {}};
  logits.words.resize(count * config.vocab);

  std::optional<Recorder> recorder;
  if (taps && !subject.Watch(&recorder.emplace(config, count, trace)))
    Refuse("this engine has no taps");
  for (int64_t done = 0; done < count; done += block) {
    const int64_t length = std::min(block, count - done);
    const std::vector<float> rows =
        subject.Feed(std::span(tokens).subspan(done, length), Logits::kAll);
    LOCKSTEP_ASSERT(std::ssize(rows) == length * config.vocab);
    std::memcpy(&logits.words[done * config.vocab], rows.data(), BytesOf(rows).size());
  }
  subject.Watch(nullptr);
  return trace;
}

Trace RecordGolden(const Recipe& recipe, Subject& subject, int64_t block, const Knobs& knobs) {
  const Model& model = recipe.model;
  if (!subject.WriteState(PlantedState(model.config(), recipe.start, kGoldenSeed))) {
    Refuse("this engine cannot start from a planted state");
  }
  Trace golden = RecordTrace(model, subject, recipe.tokens, block, false);
  const State state = subject.ReadState().value();
  std::vector<int32_t> digests;
  for (const Bytes piece : ViewPieces(state)) {
    for (const int32_t word : std::bit_cast<std::array<int32_t, 4>>(Hasher().Add(piece).Finish())) {
      digests.push_back(word);
    }
  }
  golden.datasets["state_digests"] = Dataset::Of({std::ssize(state.pieces), 4}, digests);
  golden.attributes["golden"] = std::string(kGoldenFormat);
  golden.attributes["start"] = std::to_string(recipe.start);
  golden.attributes["fingerprint"] = Hex(Fingerprint(*model.checkpoint, knobs.cache_dir));
  golden.attributes["model"] = PortableName(model);
  return golden;
}

Recipe RecipeOf(const Trace& golden, const std::string& model, const Knobs& knobs) {
  const auto attribute = [&](const std::string& name) {
    const auto found = golden.attributes.find(name);
    if (found == golden.attributes.end()) {
      Refuse("{}: not a golden: the attribute '{}' is missing", golden.source, name);
    }
    return found->second;
  };
  if (attribute("golden") != kGoldenFormat) {
    Refuse("{}: a golden of format {}; this build reads {}", golden.source,
           Excerpt(attribute("golden")), kGoldenFormat);
  }
  if (attribute("arithmetic") != std::to_string(kArithmeticVersion)) {
    Refuse("{}: a golden of arithmetic version {}; this build has {}", golden.source,
           Excerpt(attribute("arithmetic")), kArithmeticVersion);
  }
  const std::string start = attribute("start");
  const std::string revision = attribute("revision");
  const std::string fingerprint = attribute("fingerprint");
  const std::string name = model.empty() ? attribute("model") : model;
  Recipe recipe{{}, start == "0" ? 0 : ParseCount(start, golden.source), golden.List("tokens")};
  try {
    recipe.model = OpenModel(name, ParseRevision(revision), knobs);
    if (Hex(Fingerprint(*recipe.model.checkpoint, knobs.cache_dir)) != fingerprint) {
      Refuse("recorded with other weights than those of {}", name);
    }
    CheckBlock(recipe.model.config(), recipe.start, recipe.tokens);
  } catch (const ResourceError&) {
    throw;
  } catch (const InputError& error) {
    Refuse("{}: {}", golden.source, error.what());
  }
  return recipe;
}

std::map<std::string, Recipe> StandardRecipes(const Knobs& knobs) {
  const auto recipe = [&](const std::string& preset, Revision revision, int64_t start,
                          int64_t count) {
    const Model model = OpenModel(preset, revision, knobs);
    return Recipe{model, start, TokenStream{start, kGoldenSeed}.Tokens(model.config(), count)};
  };
  return {{"toy.h5", recipe("toy", Revision::k1017, 0, 263)},
          {"toy-original.h5", recipe("toy", Revision::kOriginal, 0, 21)},
          {"toy-1m.h5", recipe("toy", Revision::k1017, (1 << 20) - 7, 7)},
          {"tall.h5", recipe("tall", Revision::k1017, 0, 55)},
          {"tall-32k.h5", recipe("tall", Revision::k1017, (1 << 15) - 5, 10)}};
}

}  // namespace lockstep
