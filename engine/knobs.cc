#include "engine/knobs.h"

#include <regex.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "model/config.h"

namespace lockstep {
namespace {

constexpr std::array<Knob, 22> kTable = {{
    {"DSV41_HC_PREFILL_CHUNK", Knob::Integer{&Knobs::chunk_tokens, 1, 1 << 20},
     "most tokens in flight at once; bounds working memory"},
    {"DSV41_EP_PREALLOC_TOKENS", Knob::Integer{&Knobs::prealloc_tokens, 0, kMaxContext},
     "cache capacity committed up front; never a limit"},
    {"DSV41_THREADS", Knob::Integer{&Knobs::threads, 0, 1024}, "threads; 0 is one for each core"},
    {"DSV41_ISA", Knob::Choice{&Knobs::isa, "best|avx512bf16|avx512vnni|avx512|avx2|neon|scalar"},
     "instruction set"},
    {"DSV41_BACKEND", Knob::Choice{&Knobs::backend, "cpu|cuda|cuda-sim|cuda-sim-reversed"},
     "where the engine runs"},
    {"DSV41_GEMM", Knob::Choice{&Knobs::gemm, "exact|cublas"},
     "matrix products on a GPU; cublas is not exact"},
    {"DSV41_DEVICE", Knob::Integer{&Knobs::device, 0, 1024},
     "which GPU, modulo their number; a rank adds its number on its machine"},
    {"DSV41_SIM_MEMORY_GB", Knob::Amount{&Knobs::simulator_memory_gb, 1'000'000},
     "the simulator's memory in GiB; auto is no limit"},
    {"DSV41_CACHE_DIR", Knob::Folder{&Knobs::cache_dir},
     "holds presets, and the fingerprints of large checkpoints"},
    {"DSV41_PREFIX_BLOCK_SIZE", Knob::Integer{&Knobs::replay_block, 1, kMaxContext},
     "tokens per block when replaying after a cached prefix, or while other replies step"},
    {"DSV41_PREFIX_ANCHOR_STRIDE", Knob::Integer{&Knobs::anchor_stride, 1, kMaxContext},
     "spacing of the anchors towards a prompt's end"},
    {"DSV41_PREFIX_ANCHOR_MAX", Knob::Integer{&Knobs::anchors_per_prompt, 0, 1 << 16},
     "how many of those a prompt leaves; 0 stores nothing"},
    {"DSV41_PREFIX_GUARD", Knob::Integer{&Knobs::guard_tokens, 0, kMaxContext},
     "distance of the last anchor from the prompt's end"},
    {"DSV41_PREFIX_CACHE_DIR", Knob::Folder{&Knobs::prefix_cache_dir},
     "holds the prefix cache's store, as a private folder"},
    {"DSV41_PREFIX_CACHE_GB", Knob::Amount{&Knobs::prefix_cache_gb, 1'000'000},
     "the store's budget in GiB; auto is half its file system, at most 4"},
    {"DSV41_DRAFT_TOKENS", Knob::Integer{&Knobs::draft_tokens, 0, 64},
     "most guesses of a draft that a reply verifies; 0 turns speculation off"},
    {"DSV41_DRAFT_CONFIDENCE", Knob::Integer{&Knobs::draft_confidence_percent, 0, 100},
     "a guess after the first is verified only if its chance is this many percent"},
    {"DSV41_GRAPHS", Knob::Choice{&Knobs::graphs, "on|off|1|0|true|false", "on|off"},
     "whether steps and replay blocks that recur are captured as graphs"},
    {"DSV41_EP_SHARDS",
     Knob::Choice{&Knobs::shards, "even|[0-9]+(, *[0-9]+)*", "even or a list of counts"},
     "experts per rank"},
    {"DSV41_EP_LINK", Knob::Choice{&Knobs::link, "auto|nccl|mpi"},
     "what carries rows between ranks; auto is NCCL if each has a GPU of its own"},
    {"DSV41_EP_TIMEOUT", Knob::Integer{&Knobs::rank_timeout_seconds, 1, 1 << 20},
     "seconds after which a silent rank ends the job"},
    {"DSV41_EP_RELAY", Knob::Folder{&Knobs::relay},
     "the way to the other ranks; lockstep sets it under mpirun"},
}};

bool Matches(std::string_view text, std::string_view pattern) {
  regex_t compiled;
  const std::string whole = fmt::format("^({})$", pattern);
  LOCKSTEP_ASSERT(regcomp(&compiled, whole.c_str(), REG_EXTENDED | REG_NOSUB) == 0);
  const bool matches = regexec(&compiled, std::string(text).c_str(), 0, nullptr, 0) == 0;
  regfree(&compiled);
  return matches;
}

// A file of settings saved on Windows leaves a carriage return on each value.
std::string_view Trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

std::string DefaultCacheDir(const Environment& environment) {
  for (const auto& [name, below] :
       {std::pair{"XDG_CACHE_HOME", ""}, std::pair{"HOME", "/.cache"}}) {
    const auto found = environment.find(name);
    if (found != environment.end() && found->second.starts_with('/')) {
      return found->second + below + "/lockstep";
    }
  }
  return ".cache/lockstep";
}

}  // namespace

std::string Knob::Range() const {
  if (const auto* integer = std::get_if<Integer>(&type)) {
    return fmt::format("{} to {}", integer->least, integer->most);
  }
  if (const auto* choice = std::get_if<Choice>(&type))
    return std::string(choice->range.empty() ? choice->words : choice->range);
  if (const auto* amount = std::get_if<Amount>(&type))
    return fmt::format("auto, or 0 to {}", amount->most);
  return "a folder";
}

std::string Knob::Get(const Knobs& knobs) const {
  if (const auto* integer = std::get_if<Integer>(&type))
    return std::to_string(knobs.*integer->field);
  if (const auto* choice = std::get_if<Choice>(&type)) return knobs.*choice->field;
  if (const auto* amount = std::get_if<Amount>(&type)) {
    const std::optional<double> value = knobs.*amount->field;
    return value ? fmt::format("{}", *value) : "auto";
  }
  return knobs.*std::get<Folder>(type).field;
}

void Knob::Set(Knobs& knobs, std::string_view value) const {
  const auto demand = [&](bool valid) {
    if (!valid) Refuse("{} is '{}', but must be {}", name, Excerpt(value), Range());
  };
  if (const auto* integer = std::get_if<Integer>(&type)) {
    const int64_t number = ReadCount(value).value_or(-1);
    demand(number >= integer->least && number <= integer->most);
    knobs.*integer->field = number;
  } else if (const auto* choice = std::get_if<Choice>(&type)) {
    demand(Matches(value, choice->words));
    knobs.*choice->field = value;
  } else if (const auto* amount = std::get_if<Amount>(&type)) {
    double number = 0;
    std::istringstream digits{std::string(value)};
    digits.imbue(std::locale::classic());
    demand(value == "auto" || (digits >> std::noskipws >> number && digits.eof() && number >= 0 &&
                               number <= static_cast<double>(amount->most)));
    knobs.*amount->field = value == "auto" ? std::nullopt : std::optional(number);
  } else {
    knobs.*std::get<Folder>(type).field = value;
  }
}

std::span<const Knob> KnobTable() { return kTable; }

Environment ProcessEnvironment() {
  Environment environment;
  for (char** entry = EnvironmentEntries(); *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos) {
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return environment;
}

Knobs ReadKnobs(const Environment& environment, std::vector<std::string>& warnings) {
  Knobs knobs;
  knobs.cache_dir = DefaultCacheDir(environment);
  for (const auto& entry : environment) {
    const std::string& name = entry.first;
    const std::string_view value = Trimmed(entry.second);
    if (!name.starts_with("DSV41_") || value.empty()) continue;
    const Knob& nearest = *std::ranges::min_element(
        kTable, {}, [&](const Knob& knob) { return EditDistance(name, knob.name); });
    if (nearest.name != name) {
      warnings.push_back(
          fmt::format("{} is not a knob; the nearest is {}", Excerpt(name), nearest.name));
      continue;
    }
    nearest.Set(knobs, value);
  }
  return knobs;
}

}  // namespace lockstep
