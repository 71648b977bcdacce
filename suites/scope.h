// What a suite is asked to cover, and the helpers with which it writes its cases.
#ifndef LOCKSTEP_SUITES_SCOPE_H_
#define LOCKSTEP_SUITES_SCOPE_H_

#include <string>
#include <vector>

#include "harness/cases/case_builder.h"
#include "harness/subject/subject.h"

namespace lockstep {

struct Context {
  int64_t tokens = 0;
  bool planted = false;
  bool may_be_planted = false;  // If the model is too large to feed it.

  // Too long for the reference to go all the way. The subject goes there in one long prefill.
  bool long_fed() const { return !planted && tokens > 8192; }
};

// Part of a token stream.
struct TokenRange {
  int64_t start;
  int64_t length;
};

// One context. Its cases share a token stream, so the reference runs along it once.
struct Scope {
  const Model& model;
  const Config& config;
  Knobs knobs;
  std::vector<int64_t> blocks;
  uint64_t seed;
  Context context;
  int64_t shorter_context;  // The positions up to here are another context's to cover.
  bool first;               // Of the contexts, which ascend.
  bool last;
  int64_t length = 0;  // How many tokens the reference computes here.
  bool named = false;  // The suite was asked for by name, and may take longer.

  // Whether its token streams start in the middle of a sequence.
  bool midway() const { return context.planted || context.long_fed(); }
  // Far out a token takes milliseconds and a state is tens of megabytes, so suites do less there.
  bool far() const { return midway() && context.tokens > 1 << 17; }
  bool Covers(int64_t position) const {
    return position > shorter_context && position <= context.tokens;
  }

  // The length that needs no cutting: all of a short fed context, or else the longest block after
  // two tokens, and in a long fed context at least 1,024.
  int64_t FullLength() const;

  // The shared stretch or, if that is shorter than `least`, a longer one. One that starts midway
  // lies around the context's last position.
  TokenRange Take(int64_t least) const;
  // These many tokens around `position` or, at the end of the model's context, before it.
  TokenRange Around(int64_t position, int64_t tokens) const;

  // Starts a case on those tokens. `block` is its row in the table.
  CaseBuilder NewCase(const TokenRange& range, std::string block, std::string name) const;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_SCOPE_H_
