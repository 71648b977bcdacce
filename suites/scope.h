// What a suite is asked to cover, and the helpers with which it writes its cases.
#ifndef LOCKSTEP_SUITES_SCOPE_H_
#define LOCKSTEP_SUITES_SCOPE_H_

#include <string>
#include <vector>

#include "suites/case.h"

namespace lockstep {

struct Context {
  int64_t tokens = 0;
  bool planted = false;
};

// Part of a line.
struct Stretch {
  int64_t start;
  int64_t length;
};

// One context. Its cases share a line, so the reference runs along it once.
struct Scope {
  const Config& config;
  Knobs knobs;
  std::vector<int64_t> blocks;
  uint64_t seed;
  Context context;
  int64_t shorter_context;  // The next shorter one that is being checked, or 0.
  int64_t length;           // How many tokens the reference has time for here.

  // Far out a token takes milliseconds and a state is tens of megabytes, so suites do less there.
  bool far() const { return context.planted && context.tokens > 1 << 17; }

  // The length that needs no cutting: all of a fed context, or the longest block after two tokens.
  int64_t FullLength() const;

  // The shared stretch or, if that is shorter than `least`, a longer one. A planted stretch lies
  // across the context's last position, or ends there if the model's context does.
  Stretch Take(int64_t least) const;
};

class CaseWriter {
 public:
  CaseWriter(const Scope& scope, const Stretch& stretch, std::string block, std::string name);

  Knobs& knobs() { return case_.knobs; }
  int64_t offset() const { return walker_.offset(); }
  // Tokens up to the end of the stretch.
  int64_t left() const { return stretch_.length - offset(); }

  CaseWriter& Do(Step::Kind kind) { return Add({kind}); }
  CaseWriter& Begin(int64_t offset = 0) { return Add({Step::Kind::kBegin, offset}); }
  // Leaves other tokens' rows in the buffers, then begins. Clean buffers would hide stale rows.
  CaseWriter& BeginDirty();
  // These three add nothing for a count of 0. Feed() is never timed.
  CaseWriter& Feed(int64_t count, Logits logits);
  CaseWriter& Block(int64_t count, Logits logits = Logits::kAll);
  CaseWriter& Stray(int64_t count, int64_t kept = 0);
  // Blocks of this size, up to `total` tokens or the end of the stretch.
  CaseWriter& Blocks(int64_t size, int64_t total = kMaxContext);

  // Leaves out a case that the model's context is too short for.
  void AddTo(std::vector<Case>& cases, bool needs_reference = false);

 private:
  CaseWriter& Add(const Step& step);

  const Scope& scope_;
  Stretch stretch_;
  Case case_;
  Walker walker_;
  bool fits_ = true;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_SCOPE_H_
