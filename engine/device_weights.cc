#include "engine/device_weights.h"

#include <algorithm>

#include "base/units.h"
#include "engine/runtime.h"

namespace lockstep {
namespace {

class SharesWeights final : public BackendWrapper {
 public:
  SharesWeights(std::unique_ptr<Backend> inner, std::shared_ptr<DeviceWeights> weights)
      : BackendWrapper(std::move(inner)), weights_(std::move(weights)) {}

  const uint8_t* Share(Bytes host) override { return weights_->Share(host); }
  std::optional<DeviceUse> Use() override {
    DeviceUse use = inner().Use().value();
    use.bytes += weights_->bytes();
    use.peak_bytes += weights_->bytes();
    return use;
  }

 private:
  std::shared_ptr<DeviceWeights> weights_;
};

}  // namespace

int64_t WeightBytesOfRank(const Config& config, int64_t rank, int64_t experts) {
  int64_t routed = 0;
  int64_t others = 0;
  Weights weights;
  ForEachWeight(config, weights, [&](const WeightLayout& layout, const Matrix& matrix) {
    if (matrix.format != Format::kFp8Rows)
      (matrix.format == Format::kFp4 ? routed : others) +=
          layout.values.bytes + layout.scales.bytes;
  });
  DraftWeights draft;
  ForEachDraftWeight(config, draft, [&](const WeightLayout& layout, const Matrix& matrix) {
    if (&matrix != &draft.markov_embed) others += layout.values.bytes + layout.scales.bytes;
  });
  return routed / config.experts * experts + (rank == 0 ? others : 0);
}

std::shared_ptr<DeviceWeights> DeviceWeights::Of(std::shared_ptr<const Checkpoint> checkpoint,
                                                 const Knobs& knobs) {
  if (knobs.backend == "cpu") return nullptr;
  static std::mutex mutex;
  static std::map<std::tuple<const Checkpoint*, std::string, int64_t>, std::weak_ptr<DeviceWeights>>
      all;
  const std::scoped_lock lock(mutex);
  std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<DeviceWeights>& known = all[{checkpoint.get(), knobs.backend, knobs.device}];
  std::shared_ptr<DeviceWeights> weights = known.lock();
  if (!weights) known = weights = std::make_shared<DeviceWeights>(std::move(checkpoint), knobs);
  return weights;
}

std::unique_ptr<Backend> DeviceWeights::BackendFor(std::shared_ptr<const Checkpoint> checkpoint,
                                                   const Knobs& knobs, int64_t weight_bytes,
                                                   int64_t other_bytes) {
  std::unique_ptr<Backend> backend = MakeBackend(knobs);
  std::shared_ptr<DeviceWeights> weights = Of(std::move(checkpoint), knobs);
  if (!weights) return backend;
  const int64_t loaded = std::min(weights->bytes(), weight_bytes);
  const std::optional<int64_t> free = backend->FreeBytes();
  if (free && *free + loaded < weight_bytes + other_bytes) {
    throw ResourceError(
        fmt::format("out of memory on the GPU: it needs {} for weights and {} to work in, and has "
                    "{}; spread the experts over "
                    "more GPUs, or lower DSV41_HC_PREFILL_CHUNK or DSV41_EP_PREALLOC_TOKENS",
                    ByteSize(weight_bytes), ByteSize(other_bytes), ByteSize(*free + loaded)));
  }
  return std::make_unique<SharesWeights>(std::move(backend), std::move(weights));
}

const uint8_t* DeviceWeights::Share(Bytes host) {
  const std::scoped_lock lock(mutex_);
  const uint8_t*& copy = copies_[{host.data(), host.size()}];
  if (copy != nullptr) return copy;
  if (!holder_) holder_ = MakeBackend(knobs_);
  copy = holder_->Share(host);
  holder_->Download(nullptr, {});  // The engines' streams do not wait for this one.
  return copy;
}

int64_t DeviceWeights::bytes() {
  const std::scoped_lock lock(mutex_);
  return holder_ ? holder_->Use().value().bytes : 0;
}

}  // namespace lockstep
