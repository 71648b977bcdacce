// Compares logits and states bit for bit, and says where they first differ.
#ifndef LOCKSTEP_HARNESS_CASES_MISMATCH_H_
#define LOCKSTEP_HARNESS_CASES_MISMATCH_H_

#include <map>
#include <optional>
#include <span>
#include <tuple>

#include "model/draft.h"
#include "model/state.h"
#include "model/tap.h"
#include "reports/location.h"

namespace lockstep {

struct Mismatch {
  Location location;
  Stage stage = Stage::kStreamIn;  // Where the tensor is made, or first needed.

  // In order of computation: by position, then layer, then stage.
  bool IsBefore(const Mismatch& other) const;
};

// Gathers a Location's differences: those of the positions nearest to it.
class DifferenceMap {
 public:
  static constexpr int64_t kReach = 48;

  // Values that are not numbers, such as ids, differ by 1.
  void Add(int64_t position, int64_t layer, bool integer, std::span<const float> got,
           std::span<const float> expected);
  void AddTo(Location& location) const;

 private:
  std::map<std::pair<int64_t, int64_t>, double> sizes_;
};

// The position that computes a site's values.
int64_t PositionOf(const Config& config, const Site& site);

// Of one position's values. A NaN is a mismatch, even in both.
std::optional<Mismatch> StageMismatch(const Config& config, const Site& site, bool integer,
                                      std::span<const float> got, std::span<const float> expected);

// Both hold the rows of the positions from `first` on.
std::optional<Mismatch> LogitMismatch(const Config& config, std::span<const float> got,
                                      std::span<const float> expected, int64_t first);

// The draft head's rows are compared if all else is equal.
std::optional<Mismatch> StateMismatch(const Config& config, const State& got,
                                      const State& expected);

// Of drafts after `position` tokens.
std::optional<Mismatch> DraftMismatch(const Config& config, const Draft& got, const Draft& expected,
                                      int64_t position);

Mismatch CountMismatch(std::string what, int64_t got, std::string expected);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_MISMATCH_H_
