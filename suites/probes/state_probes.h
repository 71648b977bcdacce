// The probes on marked tokens, which show the state that an engine carries from feed to feed.
#ifndef LOCKSTEP_SUITES_PROBES_STATE_PROBES_H_
#define LOCKSTEP_SUITES_PROBES_STATE_PROBES_H_

#include "suites/probes/marks.h"

namespace lockstep {

class StateProbes {
 public:
  // Takes the outputs of `marks`. The other two groups may be empty.
  StateProbes(MarkWiring& marks, ReadoutGroup engram, ReadoutGroup experts);

  const ReadoutGroup& window() const { return window_; }

  // Each of these shows one piece, and is fed in every way. The first holds any block.
  Probe Window(int64_t longest_block) const;
  Probe CompressedRows() const;
  Probe Rotations() const;
  Probe Engram() const;

  // These show many pieces at once, as their feeds are long or need a new process. A `twin` takes
  // the same prompts on other weights, so a cache that goes by the model's shape would hit.
  Probe Prompts(bool twin) const;
  Probe Restart() const;
  Probe LongBlock(int64_t context) const;
  Probe Rings(int64_t context) const;
  Probe Far(int64_t context) const;

 private:
  // Every pair is marked while all rows are still picked.
  Probe Near(std::string suite, std::string name, Mechanism mechanism, uint32_t needs,
             std::vector<ReadoutGroup> groups) const;
  // Pairs are marked at random, and around the focus and each power of two.
  Probe Sparse(std::string suite, std::string name, std::vector<ReadoutGroup> groups, int64_t focus,
               int64_t length, Schedules schedules) const;

  MarkTokens tokens_;
  int64_t most_pairs_;
  ReadoutGroup window_, rows_, pointer_, angles_, markers_, engram_, experts_;
};

// For a checkpoint that picks so many rows.
Probe IndexRotationProbe(MarkWiring& marks, int64_t picks);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_STATE_PROBES_H_
