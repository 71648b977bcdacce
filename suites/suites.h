// The suites. Each writes the cases of one context; docs/check.md says what they cover.
#ifndef LOCKSTEP_SUITES_SUITES_H_
#define LOCKSTEP_SUITES_SUITES_H_

#include <array>
#include <string_view>
#include <vector>

#include "suites/scope.h"

namespace lockstep {

std::vector<Case> ColdCases(const Scope& scope);
std::vector<Case> ReplayCases(const Scope& scope);
std::vector<Case> CausalCases(const Scope& scope);
std::vector<Case> RopeCases(const Scope& scope);
std::vector<Case> BoundaryCases(const Scope& scope);
std::vector<Case> SnapshotCases(const Scope& scope);

std::vector<Case> CapacityCases(const Scope& scope);
std::vector<Case> PrefixCases(const Scope& scope);
std::vector<Case> GraphsCases(const Scope& scope);
std::vector<Case> ShardsCases(const Scope& scope);
std::vector<Case> BatchCases(const Scope& scope);
std::vector<Case> RollbackCases(const Scope& scope);
std::vector<Case> DraftCases(const Scope& scope);
std::vector<Case> RandomCases(const Scope& scope);

// RandomCases() are the first this many of an endless series.
inline constexpr int64_t kRandomCases = 24;
Case RandomCase(const Knobs& knobs, uint64_t seed, int64_t number);

struct Suite {
  std::string_view name;
  std::vector<Case> (*cases)(const Scope&);
};

inline constexpr std::array<Suite, 14> kSuites = {{{"cold", ColdCases},
                                                   {"replay", ReplayCases},
                                                   {"causal", CausalCases},
                                                   {"rope", RopeCases},
                                                   {"boundary", BoundaryCases},
                                                   {"snapshot", SnapshotCases},
                                                   {"capacity", CapacityCases},
                                                   {"prefix", PrefixCases},
                                                   {"graphs", GraphsCases},
                                                   {"shards", ShardsCases},
                                                   {"batch", BatchCases},
                                                   {"rollback", RollbackCases},
                                                   {"draft", DraftCases},
                                                   {"random", RandomCases}}};

// For a case that would take the experts from the ranks' GPUs, which one GPU may not hold: there it
// runs on toy in this process.
void SpareTheGpus(Case& c);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_SUITES_H_
