// How the probes of a checkpoint share the heads and the channels of a row.
#ifndef LOCKSTEP_SUITES_PROBES_ATTENTION_H_
#define LOCKSTEP_SUITES_PROBES_ATTENTION_H_

#include "suites/probes/builder.h"

namespace lockstep {

// The channels of a row that are not rotated, as ProbeBuilder::HeadChannel() numbers them. Values
// of like size share each 16, because those share a scale in a compressed row.
inline constexpr int64_t kRowChannels = 48;
inline constexpr Range kValueChannels = {0, 12};
inline constexpr int64_t kWindowConstant = 12;
inline constexpr Range kRowMarkChannels = {16, 14};
inline constexpr int64_t kRowConstant = 30;
inline constexpr int64_t kRowPreferred = 31;
inline constexpr Range kWindowMarkChannels = {32, 8};
inline constexpr Range kCodeChannels = {40, 7};

// Four heads have a job, and are spread over those that there are.
enum class HeadRole { kWindow, kPointer, kCompressed, kSink };
inline constexpr std::array kHeadRoles = {HeadRole::kWindow, HeadRole::kPointer,
                                          HeadRole::kCompressed, HeadRole::kSink};
// By role. Each is a bfloat16 number, and the third is as good as none.
inline constexpr std::array<float, 4> kSinks = {5.25F, 6, -20, 7};

inline int64_t HeadOf(const Config& config, HeadRole role) {
  return Spread(static_cast<int64_t>(role), std::ssize(kHeadRoles), config.heads);
}
inline int64_t RowChannel(const ProbeBuilder& builder, int64_t channel) {
  return builder.HeadChannel(channel, kRowChannels);
}
inline bool HasCompressedRows(const LayerConfig& layer) { return layer.ratio > 0; }
inline bool IsKvSource(const LayerConfig& layer) { return layer.is_kv_source; }
inline bool IsIndexSource(const LayerConfig& layer) { return layer.is_index_source; }

// Probes whose rows hold seeded values, to show scales, the softmax and the pooling of pairs.
class ValueProbes {
 public:
  // The plain tokens also get what `more` gives.
  ValueProbes(ProbeBuilder& builder, const std::function<TokenValues()>& more);

  // Each attends only to its own row, so they need no more of the window than that.
  Range plain() const { return plain_; }
  // A text in which those are a window apart.
  Probe OnPlainTokens(Probe probe) const;
  const ReadoutGroup& own_row() const { return own_row_; }

  Probe Values() const;
  Probe Sink(bool beside_compressed_rows);
  Probe Scores(bool of_compressed_rows);
  Probe CompressedValues();
  Probe Pooling();
  Probe SmallValues();

 private:
  TokenValues OwnRow(Random& random, int64_t code, float size) const;
  TokenValues Positive(Random& random, Range inputs, float size = 1) const;
  ReadoutGroup BesideSink(std::string subject, bool compressed, double tolerance,
                          double gain_tolerance) const;

  ProbeBuilder& builder_;
  Range code_, window_, compressed_, query_, plain_;
  ReadoutGroup own_row_;
  std::vector<Readout> beside_sink_;  // By layer.
};

// By the head's role in `item`, for rows that are all alike.
std::string ExplainSink(const Evidence& evidence, const Config& config);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_ATTENTION_H_
