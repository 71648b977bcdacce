// The hyper-connections. The experts of the first four layers each write a marker into one copy of
// the stream. The token sets the weights of the last layer's two sublayers, and the logits show how
// much of each marker is then read.
#include <algorithm>

#include "suites/probes/evidence.h"
#include "suites/probes/stream_probes.h"

namespace lockstep {
namespace {

constexpr int64_t kCopies = 4;
constexpr float kOn = 10;  // A logit that decides its sigmoid or softmax.
// Large, so that the inputs stay small beside the stream's constant.
constexpr std::array<float, 3> kPartScales = {2, 4, 3};
constexpr double kMixingTolerance = 0.035;

using CopyValues = std::array<float, kCopies>;
using CopyMatrix = std::array<CopyValues, kCopies>;

CopyValues OnlyCopy(int64_t copy) {
  CopyValues logits;
  logits.fill(-kOn);
  logits[copy % kCopies] = kOn;
  return logits;
}

CopyMatrix Unmixed() {
  CopyMatrix logits{};
  for (int64_t i = 0; i < kCopies; ++i) logits[i][i] = 2 * kOn;
  return logits;
}

// The logits of the last layer's sublayers, with attention first.
struct MixingLogits {
  std::array<CopyValues, 2> read = {OnlyCopy(0), OnlyCopy(0)};
  CopyValues write{};
  std::array<CopyMatrix, 2> mix = {Unmixed(), Unmixed()};
};

// With `rounds` divisions of the columns, and one less of the rows.
CopyMatrix Sinkhorn(CopyMatrix m, int64_t rounds, float delta) {
  const auto normalise = [&](bool rows, float plus) {
    for (int64_t i = 0; i < kCopies; ++i) {
      float sum = plus;
      for (int64_t j = 0; j < kCopies; ++j) sum += rows ? m[i][j] : m[j][i];
      for (int64_t j = 0; j < kCopies; ++j) (rows ? m[i][j] : m[j][i]) /= sum;
    }
  };
  for (CopyValues& row : m) std::ranges::transform(row, row.begin(), expf);
  normalise(true, 0);
  for (CopyValues& row : m) std::ranges::for_each(row, [&](float& x) { x += delta; });
  for (int64_t round = 0; round < rounds; ++round) {
    if (round > 0) normalise(true, delta);
    normalise(false, delta);
  }
  return m;
}

class MixingWiring {
 public:
  explicit MixingWiring(ProbeBuilder& builder)
      : builder_(builder),
        last_(builder.config().layer_count() - 1),
        active_(builder.Inputs(2)),
        size_(builder.Inputs(1)),
        markers(builder.Outputs(kCopies)),
        written(builder.Outputs(1)),
        read_by_experts(builder.Outputs(kCopies)) {
    for (const int64_t n : builder.Layers()) {
      for (const int64_t sublayer : {0, 1})
        n == last_ ? WireLast(sublayer) : WirePlain(n, sublayer);
      if (n < kCopies) Pass(n, 0, size_.first, markers[n]);
    }
    Pass(last_, 0, size_.first, written.first);
    for (int64_t i = 0; i < kCopies; ++i) Pass(last_, 1 + i, markers[i], read_by_experts[i]);
  }

  // A stream that is `scale` times as large gives the same logits.
  Range Tokens(const std::vector<MixingLogits>& all, float scale = 1) {
    return builder_.Tokens(
        std::ssize(all),
        [&](int64_t i) {
          // What the last experts copy is not scaled, and would swamp a small stream.
          TokenValues values = {
              {active_[0], 8}, {active_[1], scale == 1 ? 8 : 0}, {size_.first, scale}};
          for (const int64_t sublayer : {0, 1}) {
            std::vector<float> logits(all[i].read[sublayer].begin(), all[i].read[sublayer].end());
            for (const float logit : all[i].write) logits.push_back(sublayer == 0 ? 0 : logit);
            for (const CopyValues& row : all[i].mix[sublayer])
              logits.insert(logits.end(), row.begin(), row.end());
            for (int64_t row = 0; row < std::ssize(logits); ++row)
              values.emplace_back(inputs_[sublayer][row],
                                  (logits[row] - BaseOf(sublayer, row)) / ScaleOf(row));
          }
          return values;
        },
        scale);
  }

 private:
  static std::string Prefix(int64_t sublayer) { return sublayer == 0 ? "hc_attn_" : "hc_ffn_"; }
  static float ScaleOf(int64_t row) { return kPartScales[std::min<int64_t>(row / kCopies, 2)]; }
  // Attention's writing weights stay 1 for the tokens of other probes.
  static float BaseOf(int64_t sublayer, int64_t row) {
    return sublayer == 0 && row / kCopies == 1
               ? 0
               : static_cast<float>((7 * row + sublayer) % 5 - 2) / 2;
  }

  void WirePlain(int64_t n, int64_t sublayer) {
    for (int64_t i = 0; i < kCopies; ++i) {
      builder_.design().Set(n, Prefix(sublayer) + "base", 0, 2 * kCopies + i * (kCopies + 1),
                            2 * kOn);
      if (n < kCopies && sublayer == 1 && i != n)
        builder_.design().Set(n, "hc_ffn_base", 0, kCopies + i, -2 * kOn);
    }
  }

  void WireLast(int64_t sublayer) {
    const Config& c = builder_.config();
    Design& design = builder_.design();
    inputs_[sublayer] = builder_.Inputs(c.mix_width());
    for (int64_t row = 0; row < c.mix_width(); ++row) {
      design.Set(last_, Prefix(sublayer) + "fn", row,
                 row % kCopies * c.hidden + builder_.Column(inputs_[sublayer][row]),
                 1 / kStreamUnit);
      design.Set(last_, Prefix(sublayer) + "base", 0, row, BaseOf(sublayer, row));
    }
    for (int64_t part = 0; part < 3; ++part)
      design.Set(last_, Prefix(sublayer) + "scale", 0, part, kPartScales[part]);
  }

  // The shared expert copies a channel: SiLU of 8 is 8.
  void Pass(int64_t layer, int64_t unit, int64_t from, int64_t to) {
    builder_.Read(layer, "ffn.shared_experts.w1.weight", unit, active_[unit == 0 ? 0 : 1], 1);
    builder_.Read(layer, "ffn.shared_experts.w3.weight", unit, from, 1);
    builder_.Write(layer, "ffn.shared_experts.w2.weight", to, unit, 1.F / 8);
  }

  ProbeBuilder& builder_;
  int64_t last_;
  Range active_, size_;
  std::array<Range, 2> inputs_;

 public:
  const Range markers, written, read_by_experts;
};

std::vector<MixingLogits> Seeded(
    const std::string& purpose, int64_t count,
    const std::function<void(Random&, int64_t, MixingLogits&)>& change) {
  Random random(0, purpose);
  std::vector<MixingLogits> all(count);
  for (int64_t i = 0; i < count; ++i) change(random, i, all[i]);
  return all;
}

// Token `i` reads copy `i` modulo 4, after the matrix of one sublayer.
std::function<std::string(const Evidence&)> MatrixExplainer(const std::vector<MixingLogits>& all,
                                                            Range tokens) {
  return [=](const Evidence& evidence) {
    const Config& c = evidence.config;
    const auto with = [&](std::string text, int64_t rounds, bool transposed) {
      return Hypothesis{std::move(text),
                        [&, rounds, transposed](const Readout&, const ObservedRow& row, int64_t i) {
                          const int64_t token = evidence.text[row.position] - tokens.first;
                          const CopyMatrix m =
                              Sinkhorn(all[token].mix[all[token].mix[0] == Unmixed() ? 1 : 0],
                                       rounds, static_cast<float>(c.hc_eps));
                          const int64_t copy = token % kCopies;
                          if (!transposed) return m[i][copy];
                          // The stream's constant is scaled by the same row.
                          return m[copy][i] / (m[copy][0] + m[copy][1] + m[copy][2] + m[copy][3]);
                        }};
    };
    std::vector hypotheses = {
        with("the hyper-connections' mixing matrix is transposed", c.sinkhorn_iters, true)};
    for (int64_t rounds = 1; rounds <= 2 * c.sinkhorn_iters; ++rounds) {
      const std::string text = rounds < c.sinkhorn_iters ? "few" : "many";
      if (rounds != c.sinkhorn_iters)
        hypotheses.push_back(
            with("the hyper-connections' mixing matrix gets too " + text + " Sinkhorn iterations",
                 rounds, false));
    }
    return OnlyExplanation(hypotheses, evidence);
  };
}

}  // namespace

std::vector<Probe> MixingProbes(ProbeBuilder& builder) {
  MixingWiring wiring(builder);
  std::vector<Probe> probes;
  const auto add = [&](const std::string& name, const std::string& subject, Range outputs,
                       Range tokens, double tolerance = kMixingTolerance) -> ReadoutGroup& {
    Readout readout = builder.ReadoutOf(name, outputs, tolerance);
    readout.least_allowed = 1e-4;
    probes.push_back(FormulaProbe("mixing", name, kMixing, kHead | kWriting | kExperts, tokens,
                                  {{subject, {readout}}}));
    probes.back().focus = 2 * tokens.count;
    probes.back().steps = tokens.count;
    return probes.back().groups.front();
  };

  const auto matrices = Seeded("matrices", 16, [](Random& random, int64_t i, MixingLogits& logits) {
    for (CopyValues& row : logits.mix[i / kCopies % 2])
      std::ranges::generate(row, [&] { return Uniform(random, -3, 3); });
    logits.read[1] = OnlyCopy(i);
  });
  const Range matrix_tokens = wiring.Tokens(matrices);
  add("the mixing matrix", "the hyper-connections' mixing of the stream's copies is",
      wiring.markers, matrix_tokens)
      .explain = MatrixExplainer(matrices, matrix_tokens);

  // What lies off the diagonal of a triangular matrix shrinks only as one over the iterations.
  const auto slow = Seeded("slow", 8, [](Random& random, int64_t i, MixingLogits& logits) {
    CopyMatrix& m = logits.mix[i / kCopies];
    for (int64_t row = 0; row < kCopies; ++row) {
      for (int64_t col = 0; col < kCopies; ++col)
        m[row][col] = col < row ? -2 * kOn : Uniform(random, -0.25F, 0.25F);
    }
    logits.read[1] = OnlyCopy(i);
  });
  const Range slow_tokens = wiring.Tokens(slow);
  ReadoutGroup& iterations =
      add("a matrix that converges slowly",
          "the entries of a mixing matrix that converges slowly under Sinkhorn iterations are",
          {wiring.markers.first, 1}, slow_tokens, 0.025);
  iterations.explain = MatrixExplainer(slow, slow_tokens);

  const auto handed = Seeded("handed", 4, [](Random& /*random*/, int64_t i, MixingLogits& logits) {
    logits.read = {OnlyCopy(i), OnlyCopy(i + 1)};
  });
  add("the copy that a sublayer reads", "the copy of the stream that a sublayer reads is",
      wiring.read_by_experts, wiring.Tokens(handed), 0.1)
      .explain = [](const Evidence& evidence) {
    return OnlyExplanation({{"a sublayer reads the stream's copies with its own hyper-connection "
                             "weights, and not with "
                             "those of the sublayer before it",
                             [](const Readout&, const ObservedRow& row, int64_t i) {
                               return row.expected[(i + kCopies - 1) % kCopies];
                             }}},
                           evidence);
  };

  const auto reading = Seeded("reading", 10, [](Random& random, int64_t i, MixingLogits& logits) {
    std::ranges::generate(logits.read[1], [&] { return Uniform(random, -5, 2); });
    if (i == 0) logits.read[1] = {-30, -30, -30, -13};  // Here hc_eps is most of each weight.
    if (i == 1) logits.mix[1].fill({30, 0, 0, 0});      // And here most of three columns.
  });
  add("the reading weights", "the hyper-connections' reading weights (pre) are", wiring.markers,
      wiring.Tokens(reading));
  add("the weights of a small stream",
      "where the stream is so small that the epsilon of a norm matters, the hyper-connections' "
      "weights are",
      wiring.markers, wiring.Tokens({reading.begin() + 2, reading.end()}, 0x1p-10F));

  const auto writing = Seeded("writing", 8, [](Random& random, int64_t i, MixingLogits& logits) {
    std::ranges::generate(logits.write, [&] { return Uniform(random, -4, 2); });
    logits.read[1] = OnlyCopy(i);
  });
  add("the writing weights", "the hyper-connections' writing weights (post) are", wiring.written,
      wiring.Tokens(writing));

  return probes;
}

}  // namespace lockstep
