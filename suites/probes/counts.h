// The probes of the checkpoint with the released counts. Each head, index head, expert, engram
// column and layer shows alone in some logit, so that one wrong head is not an error of a 64th.
#ifndef LOCKSTEP_SUITES_PROBES_COUNTS_H_
#define LOCKSTEP_SUITES_PROBES_COUNTS_H_

#include "suites/probes/builder.h"

namespace lockstep {

// There are too few outputs for every layer to have its own. So all layers write into the same
// ones, and the token selects the one layer that writes anything: the others' scores are far below
// their sinks. A layer is selected by two inputs, for its number's quotient and remainder.
class LayerSelection {
 public:
  explicit LayerSelection(ProbeBuilder& builder);

  // The outputs that all probes of the checkpoint share.
  Range outputs() const { return outputs_; }
  Range high() const { return high_; }
  Range low() const { return low_; }
  // What comes to 1 in the selected layer, and to 0 or less in the others.
  TokenValues Test(int64_t layer) const;
  // Selects that layer, or none.
  TokenValues Values(int64_t layer) const;
  // Token `i` selects layer `i` modulo their count, and gets `more` of the quotient.
  Range Tokens(int64_t variants, const std::function<TokenValues(int64_t variant)>& more);
  // A readout for each layer from `first_layer` on, at those of `tokens` that select it.
  std::vector<Readout> ByLayer(const Readout& readout, Range tokens, int64_t first_layer = 0) const;
  // From position `focus` on, each run of tokens selects every layer once.
  TextMaker TextOf(Range tokens, int64_t focus, int64_t length) const;

 private:
  ProbeBuilder& builder_;
  Range outputs_, high_, low_, selects_;
};

std::vector<Probe> EveryHeadAndLayerProbes(ProbeBuilder& builder, LayerSelection& selection);
// With `sparse`, only a sample of the layers, or of the vocabulary, has weights.
std::vector<Probe> EveryExpertProbes(ProbeBuilder& builder, LayerSelection& selection, bool sparse);
Probe EveryEngramColumnProbe(ProbeBuilder& builder, Range outputs);
Probe VocabularyProbe(ProbeBuilder& builder, Range outputs, bool sparse);

// A probe of this checkpoint. Its decode steps go on from `focus`.
Probe CountsProbe(std::string suite, std::string name, Mechanism mechanism, ReadoutGroup group,
                  TextMaker text, int64_t focus, int64_t steps);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_COUNTS_H_
