// A checkpoint whose weights are chosen by hand.
#ifndef LOCKSTEP_SUITES_PROBES_DESIGN_H_
#define LOCKSTEP_SUITES_PROBES_DESIGN_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/config.h"
#include "model/matrix.h"

namespace lockstep {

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

// Part of the name of a probe's folder. It changes whenever the bytes of a probe do.
inline constexpr int kProbeVersion = 2;

// The shape of toy at the widths of `model`, but no narrower than toy.
Json ShapeAtWidthsOf(const Config& model);

// A tensor that is not given is all zeros or, if it is a norm of the stream, all ones. So a layer
// starts out doing nothing, and its attention is a plain average.
class Design {
 public:
  // A layer for each ratio. There is no source or engram layer but those that `changes` names.
  Design(const Config& model, const std::vector<int64_t>& ratios,
         const Json& changes = Json::object());

  const Json& shape() const { return shape_; }
  const Config& config() const { return config_; }

  void Set(const std::string& tensor, int64_t row, int64_t col, float value);
  void Set(int64_t layer, const std::string& tensor, int64_t row, int64_t col, float value);
  // For a tensor that is not quantised.
  void Fill(const std::string& tensor, std::function<float(int64_t row, int64_t col)> value);
  // Makes a vector with `lit` equal entries leave this norm with entries of 1.
  void NormToOne(int64_t layer, const std::string& norm, int64_t width, double lit);
  // Every tensor whose name holds `part` is random, as in a preset.
  void Randomise(const std::string& part) { random_.push_back(part); }

  // Carries a channel of the first head's output to logit `logit`.
  void Show(int64_t layer, int64_t channel, int64_t logit);
  void SetLogitGain(float gain);

  // Up to 8 rotated pairs from the fastest to the slowest, as the channel of each within a vector
  // of `width`, with its frequency.
  std::vector<std::pair<int64_t, float>> SomePairs(int64_t width, bool compressed) const;

  void Write(const Path& folder) const;

 private:
  struct Entry {
    int64_t row, col;
    float value;
  };

  std::vector<uint8_t> Tensor(const std::string& name, const Matrix& m) const;

  Json shape_;
  Config config_;
  std::map<std::string, std::vector<Entry>> entries_;
  std::map<std::string, std::function<float(int64_t, int64_t)>> filled_;
  std::vector<std::string> random_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_DESIGN_H_
