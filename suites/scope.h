// What a suite is asked to cover, and the helpers with which it writes its cases.
#ifndef LOCKSTEP_SUITES_SCOPE_H_
#define LOCKSTEP_SUITES_SCOPE_H_

#include <string>
#include <vector>

#include "harness/cases/case.h"
#include "harness/subject/subject.h"

namespace lockstep {

struct Context {
  int64_t tokens = 0;
  bool planted = false;
  bool may_be_planted = false;  // If there is no time to feed it.

  // Too long for the reference to go all the way. The subject goes there in one pass.
  bool long_fed() const { return !planted && tokens > 8192; }
};

// Part of a line.
struct TokenRange {
  int64_t start;
  int64_t length;
};

// One context. Its cases share a line, so the reference runs along it once.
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
  int64_t length = 0;  // How many tokens the reference has time for here.
  bool named = false;  // The suite was asked for by name, and may take longer.

  // Whether its lines start in the middle of a sequence.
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
};

class CaseBuilder {
 public:
  CaseBuilder(const Scope& scope, const TokenRange& stretch, std::string block, std::string name);

  Knobs& knobs() { return case_.knobs; }
  Case& draft() { return case_; }
  int64_t offset() const { return cursor_.offset(); }
  // Tokens up to the end of the stretch.
  int64_t left() const { return stretch_.length - offset(); }

  CaseBuilder& Do(Step::Kind kind) { return Add({kind}); }
  CaseBuilder& Begin(int64_t offset = 0) { return Add({Step::Kind::kBegin, offset}); }
  // Leaves other tokens' rows in the buffers, then begins. Clean buffers would hide stale rows.
  CaseBuilder& BeginDirty();
  // These three add nothing for a count of 0. Feed() is never timed.
  CaseBuilder& Feed(int64_t count, Logits logits);
  CaseBuilder& Block(int64_t count, Logits logits = Logits::kAll);
  CaseBuilder& Stray(int64_t count, int64_t kept = 0);
  // Blocks of this size, up to `total` tokens or the end of the stretch.
  CaseBuilder& Blocks(int64_t size, int64_t total = kMaxContext);

  // `count` tokens, of which the first `kept` are the trunk's.
  CaseBuilder& Prompt(int64_t count, int64_t kept = kMaxContext, int64_t branch = 0);

  // A case that the model's context is too short for loses its steps, and will be skipped.
  void AddTo(std::vector<Case>& cases, bool needs_reference = false);

 private:
  CaseBuilder& Add(const Step& step);

  const Scope& scope_;
  TokenRange stretch_;
  Case case_;
  StepCursor cursor_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_SCOPE_H_
