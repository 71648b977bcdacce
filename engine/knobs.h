// The settings that come from the environment. None changes a bit of any result, but for `gemm`.
#ifndef LOCKSTEP_ENGINE_KNOBS_H_
#define LOCKSTEP_ENGINE_KNOBS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/system.h"

namespace lockstep {

// KnobTable() says what each means.
struct Knobs {
  int64_t chunk_tokens = 2048;
  int64_t prealloc_tokens = 131072;
  int64_t threads = 0;
  std::string isa = "best";
  std::string backend = "cpu";
  std::string gemm = "exact";
  std::string cache_dir{};
  int64_t replay_block = 512;
  int64_t anchor_stride = 1024;
  int64_t anchors_per_prompt = 4;
  int64_t guard_tokens = 256;
  std::string prefix_cache_dir = MemoryFolder();
  std::optional<double> prefix_cache_gb{};
  int64_t device = 0;
  std::string graphs = "on";
  std::string shards = "even";
  std::string link = "auto";
  std::string relay{};
  int64_t rank_timeout_seconds = 600;
  int64_t draft_tokens = 64;
  int64_t draft_confidence_percent = 20;
  std::optional<double> simulator_memory_gb{};

  bool exact() const { return gemm == "exact"; }
  bool uses_graphs() const { return graphs == "on" || graphs == "1" || graphs == "true"; }
  bool stores_prompts() const { return anchors_per_prompt > 0 && prefix_cache_gb != 0; }

  bool operator==(const Knobs&) const = default;
};

struct Knob {
  struct Integer {
    int64_t Knobs::*field;
    int64_t least;
    int64_t most;
  };
  struct Choice {
    std::string Knobs::*field;
    std::string_view words;    // With '|' between them, or any regular expression.
    std::string_view range{};  // For people, if the words will not do.
  };
  // A number from 0 up, or "auto".
  struct Amount {
    std::optional<double> Knobs::*field;
    int64_t most;
  };
  struct Folder {
    std::string Knobs::*field;
  };

  // A name that is accepted and has no effect. No knob is of this type at present.
  struct Reserved {
    std::string_view pattern;
    std::string_view range;
  };

  std::string_view name;
  std::variant<Integer, Choice, Amount, Folder, Reserved> type;
  std::string_view help;

  bool reserved() const { return std::holds_alternative<Reserved>(type); }
  std::string Range() const;
  std::string Get(const Knobs& knobs) const;
  // Throws an InputError for a bad value.
  void Set(Knobs& knobs, std::string_view value) const;
};

std::span<const Knob> KnobTable();

using Environment = std::map<std::string, std::string>;

// This process's. Nothing else reads it.
Environment ProcessEnvironment();

// Adds a line to `warnings` for each DSV41_ name that is unknown.
Knobs ReadKnobs(const Environment& environment, std::vector<std::string>& warnings);

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_KNOBS_H_
