// Builds a checkpoint that holds many probes.
//
// The stream has input channels and output channels. A token's embedding sets some inputs, and
// every layer reads the same ones, so the tokens choose what is tested. Each layer writes into
// outputs of its own, and each output is a logit. Two large constant channels keep the stream's
// norm at 1, so an input reaches a layer, and an output the logits, with its own value. A probe's
// inputs are zero in the other probes' tokens, and what it has wired then does nothing.
#ifndef LOCKSTEP_SUITES_PROBES_BUILDER_H_
#define LOCKSTEP_SUITES_PROBES_BUILDER_H_

#include <map>
#include <string>
#include <vector>

#include "model/random.h"
#include "suites/probes/design.h"
#include "suites/probes/probe.h"

namespace lockstep {

// Consecutive inputs, outputs, tokens or channels.
struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t operator[](int64_t i) const { return first + i % count; }
  bool Holds(int64_t number) const { return number >= first && number < first + count; }
};

// Inputs or outputs, with their values.
using TokenValues = std::vector<std::pair<int64_t, float>>;

// Place `i` of `count`, spread evenly over `size` places so that the last is used.
constexpr int64_t Spread(int64_t i, int64_t count, int64_t size) {
  return (i + 1) * size / count - 1;
}

// The norms inside attention give a vector this length: 16 equal entries leave them as 1.
inline constexpr float kNormedLength = 4;
// Halfway between the bias of honest rounding and a scale that is 3% off.
inline constexpr double kGainTolerance = 0.015;
// What a stream channel holds for an input or an output of 1.
inline constexpr float kStreamUnit = 1.F / 64;

class ProbeBuilder {
 public:
  // It uses `channels` of the stream, spread over the shape's width. That is 2^k or 5 x 2^k.
  ProbeBuilder(Json shape, int64_t channels);

  Design& design() { return design_; }
  // Puts off wiring that is slow, and that takes no inputs, outputs or tokens, until Finished().
  void Later(std::function<void(ProbeBuilder&)> wire) { later_.push_back(std::move(wire)); }
  Design Finished() const;
  const Config& config() const { return design_.config(); }
  // Those that pass `test`, or all.
  std::vector<int64_t> Layers(bool (*test)(const LayerConfig&) = nullptr) const;

  Range Inputs(int64_t count);
  Range Outputs(int64_t count);
  // Outputs of a draft's places. Their logits are twice their values.
  Range DraftOutputs(int64_t count);
  // Outputs that other families of probes use too. No token of this family may light them through
  // another family's wiring.
  Range SharedOutputs(int64_t count);
  void StartFamily() { next_shared_ = 0; }
  // Of an input or an output, in the stream.
  int64_t Column(int64_t channel) const;
  int64_t LogitOf(int64_t output) const;
  Readout ReadoutOf(std::string shows, Range outputs, double tolerance,
                    int64_t layer = kNone) const;

  // Adds `count` tokens. All of an embedding is multiplied by `scale`.
  Range Tokens(int64_t count, const std::function<TokenValues(int64_t i)>& values, float scale = 1);
  // Gives a token of any id these values, and the constant channels this share of their size.
  void SetToken(int64_t token, const TokenValues& values, float scale = 1, float constants = 1);
  // The constant channel that is largest, and its value.
  std::pair<int64_t, float> Constant() const { return {Column(constants_[0]), constant_sizes_[0]}; }
  // Makes a logit that is no output `weight` times an input.
  void AddToLogit(int64_t logit, int64_t input, float weight);

  // A row of a tensor that takes the input of attention or of the experts.
  void Read(int64_t layer, const std::string& tensor, int64_t row, int64_t input, float weight);
  // A column of a tensor that gives a sublayer's output.
  void Write(int64_t layer, const std::string& tensor, int64_t output, int64_t col, float weight);

  // Channel `i` of `count` among those of a head, or of an index head, that are not rotated.
  int64_t HeadChannel(int64_t i, int64_t count) const;
  int64_t KeyChannel(int64_t i) const;
  // The first channel of rotated pair `pair`, in a vector of `width`.
  int64_t PairChannel(int64_t pair, int64_t width) const;

  // A channel of the low-rank query, which every layer fills with these inputs.
  int64_t QueryChannel(const TokenValues& weights);
  void FillQueryChannel(int64_t layer, int64_t channel, const TokenValues& weights);
  // Adds `score` times a query channel times a row's channel to a head's scores.
  void Score(int64_t layer, int64_t head, int64_t channel, int64_t query, float score);
  void WindowRow(int64_t layer, int64_t channel, int64_t input, float weight = 1);
  // Adds an input of a target layer to an input that only the context rows read.
  void ReadTarget(int64_t to, int64_t target, int64_t input);
  void ContextRow(int64_t stage, int64_t channel, int64_t input);
  void CompressedRow(int64_t layer, int64_t channel, int64_t input, float weight = 1);
  void IndexKey(int64_t layer, int64_t key_channel, int64_t row_channel, float weight = 1);
  void IndexQuery(int64_t layer, int64_t head, int64_t key_channel, int64_t query, float weight);
  void IndexWeight(int64_t layer, int64_t head, int64_t input, float weight);
  // Adds `gain` times a channel of a head's result to an output.
  void Show(int64_t layer, int64_t head, int64_t channel, int64_t output, float gain);

 private:
  // Gives a norm's channel its gain, and returns that gain's sign. Signs differ from tensor to
  // tensor, so that using another norm's gains shows.
  float UseNorm(const std::string& norm, int64_t channel, float gain);
  float UseInnerNorm(int64_t layer, std::string_view norm, int64_t channel, int64_t width);
  void MakeLogit(int64_t output);

  Design design_;
  int64_t channels_;
  int64_t next_own_;  // Counts down, while shared outputs count up.
  int64_t next_shared_ = 0;
  int64_t shared_count_ = 0;
  int64_t next_token_;
  int64_t next_query_ = 0;
  Range constants_;
  std::array<float, 2> constant_sizes_{};
  // By layer and group of heads, the row of wo_a that serves each output.
  std::map<std::pair<int64_t, int64_t>, std::map<int64_t, int64_t>> projection_rows_;
  std::vector<std::function<void(ProbeBuilder&)>> later_;
};

// `group`, with these readouts added as controls.
ReadoutGroup WithControls(ReadoutGroup group, std::vector<Readout> controls);
// A text of these tokens, each as often as the others, in seeded order.
TextMaker ShuffledText(Range tokens, int64_t length);
// A seeded number between `least` and `most`.
float Uniform(Random& random, float least, float most);
// A probe whose text is that, with room for the usual blocks.
Probe FormulaProbe(std::string suite, std::string name, Mechanism mechanism, uint32_t needs,
                   Range tokens, std::vector<ReadoutGroup> groups);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_BUILDER_H_
