// One feed against the reference, under each knob that must not matter.
#include <algorithm>

#include "kernels/cpu/cpu_backend.h"
#include "suites/suites.h"

namespace lockstep {

std::vector<Case> ColdCases(const Scope& scope) {
  std::vector<Case> cases;
  const TokenRange whole = scope.Take(1);
  const auto add = [&](const std::string& name, const Knobs& knobs, Logits logits, int64_t most) {
    CaseBuilder builder = scope.NewCase({whole.start, std::min(whole.length, most)}, "whole", name);
    builder.knobs() = knobs;
    builder.Begin();
    // Without logits for all, late layers are left out, and the speed is another matter.
    logits == Logits::kAll ? builder.Block(builder.left()) : builder.Feed(builder.left(), logits);
    builder.draft().needs_reference = true;
    builder.AddTo(cases);
  };
  const auto with = [&](auto Knobs::*field, auto value) {
    Knobs knobs = scope.knobs;
    knobs.*field = std::move(value);
    return knobs;
  };
  // The other knobs get a shorter run.
  const int64_t most = scope.far() ? 16 : 1100;

  add("all logits", scope.knobs, Logits::kAll, scope.far() ? 66 : kMaxContext);
  add("last logits", scope.knobs, Logits::kLast, scope.far() ? most : kMaxContext);
  add("no logits", scope.knobs, Logits::kNone, most);
  for (const int64_t chunk : {1, 7, 61, 500}) {
    if (chunk >= std::min(whole.length, most) || (scope.far() && chunk == 1)) continue;
    const Knobs knobs = with(&Knobs::chunk_tokens, chunk);
    add(fmt::format("chunks of {}, all logits", chunk), knobs, Logits::kAll,
        std::min(most, 512 * chunk));
    add(fmt::format("chunks of {}, last logits", chunk), knobs, Logits::kLast,
        std::min(most, 1024 * chunk));
  }
  for (const int64_t threads : {1, 2, 3, 7}) {
    if (scope.far() && threads != 3) continue;
    add(fmt::format("threads: {}", threads), with(&Knobs::threads, threads), Logits::kAll, most);
  }
  for (const std::string& isa : AvailableIsas()) {
    const int64_t most_scalar = scope.far() ? 2 : scope.midway() ? 32 : 512;
    add("instruction set: " + isa, with(&Knobs::isa, isa), Logits::kAll,
        isa == "scalar" ? most_scalar : most);
  }
  add("no preallocation", with(&Knobs::prealloc_tokens, 0), Logits::kLast, most);
  return cases;
}

}  // namespace lockstep
