#include "engine/loaded_model.h"

#include "model/rotation.h"

namespace lockstep {

template <typename T>
const T* LoadedModel::Keep(const std::vector<T>& constants, Backend& backend) {
  const Bytes bytes = BytesOf(constants);
  Memory& memory = *kept_.emplace_back(backend.Reserve(std::ssize(bytes)));
  memory.Commit(std::ssize(bytes));
  backend.Upload(bytes, memory.data());
  return reinterpret_cast<const T*>(memory.data());
}

LoadedModel::LoadedModel(const Checkpoint& checkpoint, Revision revision, Backend& backend)
    : config(checkpoint.config()),
      engram(checkpoint.engram()),
      revision(revision),
      weights(checkpoint.weights()) {
  ForEachWeight(config, weights, [&](const WeightLayout& /*layout*/, Matrix& m) {
    if (m.format == Format::kFp8Rows) return;
    m.values = backend.Share(Bytes(m.values, m.value_bytes()));
    if (m.quantised()) m.scales = backend.Share(Bytes(m.scales, m.scale_bytes()));
  });
  for (const LayerWeights& layer : weights.layers) {
    std::vector<Matrix> tables;
    for (const auto part : {&ExpertWeights::w1, &ExpertWeights::w2, &ExpertWeights::w3}) {
      for (const ExpertWeights& expert : layer.experts) tables.push_back(expert.*part);
    }
    const Matrix* const kept = Keep(tables, backend);
    experts.push_back({kept, kept + config.experts, kept + 2 * config.experts});
  }
  window_frequencies = Keep(Frequencies(config, false), backend);
  compressed_frequencies = Keep(Frequencies(config, true), backend);
}

}  // namespace lockstep
