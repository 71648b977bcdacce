// The layout that the checkpoints of version 1's probes share.
#ifndef LOCKSTEP_SUITES_PROBES_VERSION_1_DESIGN_H_
#define LOCKSTEP_SUITES_PROBES_VERSION_1_DESIGN_H_

#include "suites/probes/design.h"

namespace lockstep::version_1 {

// Channel 0 of a designed embedding is always 1. The token's own content lies below kShownFirst,
// and layers write what is to be seen into the kShown channels from there on. Those become the
// first logits, and all other logits are 0.
inline constexpr int64_t kShownFirst = 32;
inline constexpr int64_t kShown = 32;
inline constexpr int64_t kProbeVocab = 384;
// Keeps what layers write small beside the embedding, so that no later norm feels it.
inline constexpr float kWriteGain = 1.F / 16;
// Channels of a head, and of an index head, that are surely not rotated.
inline constexpr int64_t kStillChannels = 16;

// The shape of toy at the widths of `model`, but no narrower than toy.
Json ShapeAtWidthsOf(const Config& model);

// The norms of the stream are all ones and there is no sink, so attention is a plain average.
class Design : public lockstep::Design {
 public:
  // A layer for each ratio. There is no source or engram layer but those that `changes` names.
  Design(const Config& model, const std::vector<int64_t>& ratios,
         const Json& changes = Json::object());

  // Makes a vector with `lit` equal entries leave this norm with entries of 1.
  void NormToOne(int64_t layer, const std::string& norm, int64_t width, double lit);
  // Carries a channel of the first head's output to logit `logit`.
  void Show(int64_t layer, int64_t channel, int64_t logit);
  void SetLogitGain(float gain);

  // Up to 8 rotated pairs from the fastest to the slowest, as the channel of each within a vector
  // of `width`, with its frequency.
  std::vector<std::pair<int64_t, float>> SomePairs(int64_t width, bool compressed) const;
};

}  // namespace lockstep::version_1

#endif  // LOCKSTEP_SUITES_PROBES_VERSION_1_DESIGN_H_
