#include "model/engram.h"

#include <limits>

#include "base/error.h"
#include "model/numpy_random.h"
#include "model/token_classes.h"

namespace lockstep {
namespace {

bool IsPrime(int64_t n) {
  for (int64_t divisor = 2; divisor * divisor <= n; ++divisor) {
    if (n % divisor == 0) return false;
  }
  return n >= 2;
}

}  // namespace

std::vector<EngramLayer> EngramLayers(const Config& config) {
  std::vector<EngramLayer> layers;
  int64_t prime = config.engram_least_prime - 1;
  for (const int64_t id : config.engram_layers) {
    EngramLayer& layer = layers.emplace_back();
    const int64_t bound = std::numeric_limits<int64_t>::max() / config.engram_classes / 2;
    for (const int64_t v : NumpyIntegers(static_cast<uint32_t>(10007 * id), bound, config.ngram)) {
      layer.multipliers.push_back(2 * v + 1);
    }
    for (int64_t column = 0; column < config.engram_columns(); ++column) {
      ++prime;
      while (!IsPrime(prime)) ++prime;
      layer.offsets.push_back(column == 0 ? 0 : layer.table_rows());
      layer.primes.push_back(prime);
    }
  }
  return layers;
}

std::vector<int32_t> Engram::TableRows(int64_t layer, std::span<const int32_t> tokens) const {
  const EngramLayer& constants = layers[layer];
  const size_t heads = constants.primes.size() / (constants.multipliers.size() - 1);
  std::vector<int32_t> rows;
  rows.reserve(constants.primes.size());
  int64_t hash = 0;
  for (size_t back = 0; back < constants.multipliers.size(); ++back) {
    const int64_t c = back < tokens.size() ? classes[tokens[tokens.size() - 1 - back]] : pad_class;
    hash ^= c * constants.multipliers[back];
    for (size_t column = rows.size(); column < back * heads; ++column) {
      rows.push_back(
          static_cast<int32_t>(constants.offsets[column] + hash % constants.primes[column]));
    }
  }
  return rows;
}

Engram DeriveEngram(const Config& config, const Path& folder) {
  if (config.engram_layers.empty()) return {};
  const Path tokenizer = folder / "tokenizer.json";
  std::vector<std::string> spellings = ReadTokenizer(tokenizer).spellings;
  const int64_t spelled = std::ssize(spellings);
  // An id that the tokenizer does not know decodes to no text.
  spellings.resize(std::max(spelled, config.vocab));
  Engram engram;
  engram.classes = TokenClasses(spellings);
  if (CountClasses(engram.classes) != config.engram_classes) {
    Refuse(
        "{}: its {} tokens fall into {} engram classes, but config.json has vocab_size {} and "
        "engram_compressed_vocab_size {}",
        tokenizer.string(), spelled, CountClasses(engram.classes), config.vocab,
        config.engram_classes);
  }
  engram.pad_class = engram.classes[config.engram_pad_token];
  engram.layers = EngramLayers(config);
  for (size_t i = 0; i < engram.layers.size(); ++i) {
    if (engram.layers[i].table_rows() > config.engram_table_rows[i]) {
      Refuse("{}: engram_num_embeddings gives layer {} {} rows, but its primes add up to {}",
             (folder / "config.json").string(), config.engram_layers[i],
             config.engram_table_rows[i], engram.layers[i].table_rows());
    }
  }
  return engram;
}

}  // namespace lockstep
