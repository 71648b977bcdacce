#include "suites/probes/builder.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr int64_t kEndToken = 1;
// Ids below this are special. Logit 0 stays zero, and that of the end token is negative, so an
// engine that samples never stops.
constexpr int64_t kFirstFreeId = 4;
constexpr int64_t kMostDesignedTokens = 4096;
constexpr int64_t kQueryChannels = 32;
constexpr int64_t kKeyChannels = 16;
// Scatters inputs and outputs, so that every tile of a matrix gets some of both.
constexpr int64_t kScatter = 37;
constexpr int64_t kFormulaLength = 640;
constexpr int64_t kFormulaFocus = 100;

float BfBelow(float x) { return std::bit_cast<float>(std::bit_cast<uint32_t>(x) & 0xFFFF0000); }

}  // namespace

ProbeBuilder::ProbeBuilder(Json shape, int64_t channels)
    : design_(std::move(shape)),
      channels_(channels),
      next_own_(channels),
      next_token_(kFirstFreeId),
      constants_(Inputs(2)) {
  LOCKSTEP_ASSERT(std::gcd(channels, kScatter) == 1 && channels <= config().hidden);
  // Their squares add up to the width more exactly than one bfloat16 number's could.
  const auto width = static_cast<float>(config().hidden);
  constant_sizes_[0] = BfBelow(std::sqrt(width));
  constant_sizes_[1] = Bf(std::sqrt(width - constant_sizes_[0] * constant_sizes_[0]));
  const auto [column, size] = Constant();
  design_.Set("head.weight", kEndToken, column, -8 / size * UseNorm("norm", column, 1));
  // An engine may feed some of these to warm up.
  for (int64_t token = 0; token < kFirstFreeId; ++token) SetToken(token, {});
}

Design ProbeBuilder::Finished() const {
  ProbeBuilder builder = *this;
  for (const auto& wire : later_) wire(builder);
  return std::move(builder.design_);
}

std::vector<int64_t> ProbeBuilder::Layers(bool (*test)(const LayerConfig&)) const {
  std::vector<int64_t> layers;
  for (int64_t n = 0; n < config().layer_count(); ++n) {
    if (test == nullptr || test(config().layers[n])) layers.push_back(n);
  }
  return layers;
}

Range ProbeBuilder::Inputs(int64_t count) {
  next_own_ -= count;
  LOCKSTEP_ASSERT(next_own_ >= shared_count_);
  return {next_own_, count};
}

Range ProbeBuilder::Outputs(int64_t count) {
  const Range outputs = Inputs(count);
  for (int64_t i = 0; i < count; ++i) MakeLogit(outputs[i]);
  return outputs;
}

Range ProbeBuilder::DraftOutputs(int64_t count) {
  const Range outputs = Outputs(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t column = Column(outputs[i]);
    design_.Set(DraftStage(config().draft.stages - 1), "norm.weight", 0, column,
                2 * UseNorm("norm", column, 1));
  }
  return outputs;
}

Range ProbeBuilder::SharedOutputs(int64_t count) {
  next_shared_ += count;
  LOCKSTEP_ASSERT(next_shared_ <= next_own_);
  while (shared_count_ < next_shared_) MakeLogit(shared_count_++);
  return {next_shared_ - count, count};
}

int64_t ProbeBuilder::Column(int64_t channel) const {
  // The largest constant is the very last, so that a norm that stops short goes far wrong.
  const int64_t from_end = (channel + 2) * kScatter % channels_;
  return Spread(channels_ - 1 - from_end, channels_, config().hidden);
}

int64_t ProbeBuilder::LogitOf(int64_t output) const {
  LOCKSTEP_ASSERT(kFirstFreeId + output < config().vocab);
  return kFirstFreeId + output;
}

void ProbeBuilder::MakeLogit(int64_t output) { AddToLogit(LogitOf(output), output, 1); }

void ProbeBuilder::AddToLogit(int64_t logit, int64_t input, float weight) {
  const int64_t column = Column(input);
  design_.Set("head.weight", logit, column, weight / kStreamUnit * UseNorm("norm", column, 1));
}

Readout ProbeBuilder::ReadoutOf(std::string shows, Range outputs, double tolerance,
                                int64_t layer) const {
  return {.shows = std::move(shows),
          .first = LogitOf(outputs.first),
          .count = outputs.count,
          .tolerance = tolerance,
          .reach = 1,
          .least_allowed = 1e-3,
          .layer = layer};
}

Range ProbeBuilder::Tokens(int64_t count, const std::function<TokenValues(int64_t)>& values,
                           float scale) {
  const Range tokens{std::exchange(next_token_, next_token_ + count), count};
  // The last two ids of a small vocabulary are special too.
  LOCKSTEP_ASSERT(next_token_ <= std::min(config().vocab - 2, kMostDesignedTokens));
  for (int64_t i = 0; i < count; ++i) SetToken(tokens[i], values(i), scale);
  return tokens;
}

void ProbeBuilder::SetToken(int64_t token, const TokenValues& values, float scale,
                            float constants) {
  for (const int64_t i : {0, 1})
    design_.Set("embed.weight", token, Column(constants_[i]),
                scale * constants * constant_sizes_[i]);
  for (const auto& [channel, value] : values)
    design_.Set("embed.weight", token, Column(channel), scale * kStreamUnit * value);
}

float ProbeBuilder::UseNorm(const std::string& norm, int64_t channel, float gain) {
  Random random(channel, norm);
  const float sign = random.Below(2) == 0 ? 1 : -1;
  design_.Set(norm + ".weight", 0, channel, sign * gain);
  return sign;
}

float ProbeBuilder::UseInnerNorm(int64_t layer, std::string_view norm, int64_t channel,
                                 int64_t width) {
  return UseNorm(InLayer(layer, norm), channel, kNormedLength * InverseRoot<float>(width));
}

void ProbeBuilder::Read(int64_t layer, const std::string& tensor, int64_t row, int64_t input,
                        float weight) {
  const std::string norm = InLayer(layer, tensor.starts_with("attn.") ? "attn_norm" : "ffn_norm");
  const int64_t column = Column(input);
  design_.Set(layer, tensor, row, column, weight * UseNorm(norm, column, 1 / kStreamUnit));
}

void ProbeBuilder::Write(int64_t layer, const std::string& tensor, int64_t output, int64_t col,
                         float weight) {
  design_.Set(layer, tensor, Column(output), col, weight * kStreamUnit);
}

int64_t ProbeBuilder::HeadChannel(int64_t i, int64_t count) const {
  return Spread(i, count, config().head_dim - config().rope_dim);
}

int64_t ProbeBuilder::KeyChannel(int64_t i) const {
  return Spread(i, kKeyChannels, config().index_dim - config().rope_dim);
}

int64_t ProbeBuilder::PairChannel(int64_t pair, int64_t width) const {
  return width - config().rope_dim + 2 * pair;
}

int64_t ProbeBuilder::QueryChannel(const TokenValues& weights) {
  LOCKSTEP_ASSERT(next_query_ < kQueryChannels);
  const int64_t channel = Spread(next_query_++, kQueryChannels, config().q_rank);
  for (const int64_t n : Layers()) FillQueryChannel(n, channel, weights);
  return channel;
}

void ProbeBuilder::FillQueryChannel(int64_t layer, int64_t channel, const TokenValues& weights) {
  const float sign = UseInnerNorm(layer, "attn.q_norm", channel, config().q_rank);
  for (const auto& [input, weight] : weights)
    Read(layer, "attn.wq_a.weight", channel, input, sign * weight);
}

void ProbeBuilder::Score(int64_t layer, int64_t head, int64_t channel, int64_t query, float score) {
  design_.Set(layer, "attn.wq_b.weight", head * config().head_dim + channel, query,
              score / InverseRoot<float>(config().head_dim));
}

void ProbeBuilder::WindowRow(int64_t layer, int64_t channel, int64_t input, float weight) {
  Read(layer, "attn.wkv.weight", channel, input,
       weight * UseInnerNorm(layer, "attn.kv_norm", channel, config().head_dim));
}

void ProbeBuilder::ReadTarget(int64_t to, int64_t target, int64_t input) {
  const int64_t width = config().hidden;
  design_.Set(DraftStage(0), "main_proj.weight", Column(to), target * width + Column(input),
              UseInnerNorm(DraftStage(0), "main_norm", Column(to), width) / kStreamUnit);
}

void ProbeBuilder::ContextRow(int64_t stage, int64_t channel, int64_t input) {
  design_.Set(stage, "attn.wkv.weight", channel, Column(input),
              UseInnerNorm(stage, "attn.kv_norm", channel, config().head_dim));
}

void ProbeBuilder::CompressedRow(int64_t layer, int64_t channel, int64_t input, float weight) {
  Read(layer, "attn.compressor.wkv.weight", channel, input,
       weight * UseInnerNorm(layer, "attn.compressor.norm", channel, config().head_dim));
}

void ProbeBuilder::IndexKey(int64_t layer, int64_t key_channel, int64_t row_channel, float weight) {
  design_.Set(layer, "attn.indexer.wk.weight", key_channel, row_channel,
              weight * UseInnerNorm(layer, "attn.indexer.k_norm", key_channel, config().index_dim));
}

void ProbeBuilder::IndexQuery(int64_t layer, int64_t head, int64_t key_channel, int64_t query,
                              float weight) {
  design_.Set(layer, "attn.indexer.wq_b.weight", head * config().index_dim + key_channel, query,
              weight);
}

void ProbeBuilder::IndexWeight(int64_t layer, int64_t head, int64_t input, float weight) {
  Read(layer, "attn.indexer.weights_proj.weight", head, input, weight);
}

void ProbeBuilder::Show(int64_t layer, int64_t head, int64_t channel, int64_t output, float gain) {
  const Config& c = config();
  const int64_t heads_in_group = c.heads / c.o_groups;
  const int64_t group = head / heads_in_group;
  std::map<int64_t, int64_t>& rows = projection_rows_[{layer, group}];
  const auto [row, added] =
      rows.try_emplace(output, group * c.o_rank + c.o_rank - 1 - std::ssize(rows));
  LOCKSTEP_ASSERT(std::ssize(rows) <= c.o_rank);
  design_.Set(layer, "attn.wo_a.weight", row->second, head % heads_in_group * c.head_dim + channel,
              gain);
  if (added) Write(layer, "attn.wo_b.weight", output, row->second, 1);
}

ReadoutGroup WithControls(ReadoutGroup group, std::vector<Readout> controls) {
  for (Readout& control : controls) {
    control.control = true;
    group.readouts.push_back(std::move(control));
  }
  return group;
}

TextMaker ShuffledText(Range tokens, int64_t length) {
  return [=](uint64_t seed) {
    Random random(seed, fmt::format("tokens from {}", tokens.first));
    Text order(tokens.count);
    std::iota(order.begin(), order.end(), tokens.first);
    Text text(length);
    for (int64_t p = 0; p < length; ++p) {
      const int64_t i = p % tokens.count;
      std::swap(order[i], order[random.Between(i, tokens.count - 1)]);
      text[p] = order[i];
    }
    return text;
  };
}

float Uniform(Random& random, float least, float most) {
  return Bf(least + (most - least) * static_cast<float>(random.Below(1 << 16)) / (1 << 16));
}

Probe FormulaProbe(std::string suite, std::string name, Mechanism mechanism, uint32_t needs,
                   Range tokens, std::vector<ReadoutGroup> groups) {
  int64_t steps = 8;
  for (const ReadoutGroup& group : groups) {
    for (const Readout& readout : group.readouts) {
      if (readout.gain_tolerance > 0 && !readout.control)
        steps = std::max(steps, readout.gain_rows);
    }
  }
  return {.suite = std::move(suite),
          .name = std::move(name),
          .mechanism = mechanism,
          .needs = needs,
          .groups = std::move(groups),
          .text = ShuffledText(tokens, kFormulaLength),
          .length = kFormulaLength,
          .focus = kFormulaFocus,
          .steps = steps};
}

}  // namespace lockstep
