// Which rows of an engram table a position reads.
#ifndef LOCKSTEP_MODEL_ENGRAM_H_
#define LOCKSTEP_MODEL_ENGRAM_H_

#include <cstdint>
#include <span>
#include <vector>

#include "model/config.h"

namespace lockstep {

struct EngramLayer {
  std::vector<int64_t> multipliers;  // By how many places back a token lies.
  std::vector<int64_t> primes;       // By column: gram lengths from 2 up, heads running fastest.
  std::vector<int64_t> offsets;      // By column.

  int64_t table_rows() const { return offsets.back() + primes.back(); }
};

// One for each of config.engram_layers. They follow from the configuration alone.
std::vector<EngramLayer> EngramLayers(const Config& config);

struct Engram {
  std::vector<int32_t> classes;  // By token.
  int32_t pad_class = 0;
  std::vector<EngramLayer> layers;

  // The table row of each column, for the last of `tokens`. Earlier tokens than those given count
  // as padding.
  std::vector<int32_t> TableRows(int64_t layer, std::span<const int32_t> tokens) const;
};

// From config.json, already read, and the tokenizer.json in `folder`. Checks that they agree.
Engram DeriveEngram(const Config& config, const Path& folder);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_ENGRAM_H_
