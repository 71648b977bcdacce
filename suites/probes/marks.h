// Tokens that leave marks in every piece of the state, so that the logits list what a query sees.
//
// One head takes the plain average of the window rows, and another that of the compressed rows. The
// indexer prefers compressed rows with a mark, and there are never more of them than it picks. A
// third head points at the window row a fixed distance back. A few compressed rows light a rotated
// pair, which shows their angle, and a few are picked only while their key lines up with the query.
#ifndef LOCKSTEP_SUITES_PROBES_MARKS_H_
#define LOCKSTEP_SUITES_PROBES_MARKS_H_

#include <set>

#include "suites/probes/attention.h"
#include "suites/probes/evidence.h"

namespace lockstep {

inline constexpr int64_t kShownPairs = 8;
inline constexpr int64_t kPointerDistance = 41;

// A window row has a mark, a constant and the shown pairs, each of this size.
inline constexpr float kWindowEntry = 1.265F;
// From a head's result to the logits.
inline constexpr float kMarkGain = 16;

// Which pairs of tokens are special, by their number. The others leave blank compressed rows.
struct MarkLayout {
  std::set<int64_t> marked{};
  // For each rotated pair from the fastest to the slowest, where its angle is shown.
  std::vector<int64_t> angles{};
  // Likewise, where an index key is rotated by it.
  std::vector<int64_t> markers{};
};

// What a token of the family means.
struct MarkTokens {
  // Each mark is a channel and a sign. The two tokens of a pair have channels of their own.
  static constexpr int64_t kWindowMarks = 2 * kWindowMarkChannels.count;
  static constexpr int64_t kRowMarks = 2 * kRowMarkChannels.count;
  // The kinds of compressed row are the marks, and then these.
  static constexpr int64_t kBlank = kRowMarks;
  static constexpr Range kAngles = {kBlank + 1, kShownPairs};
  static constexpr Range kMarkers = {kAngles.first + kAngles.count, kCodeChannels.count};
  static constexpr int64_t kKinds = kMarkers.first + kMarkers.count;

  Range tokens;
  // Further tokens, each of which means what one of those does.
  Range copies{};
  std::shared_ptr<const Text> originals{};

  int64_t Index(int32_t token) const {
    return (copies.Holds(token) ? (*originals)[token - copies.first] : token) - tokens.first;
  }
  int32_t WindowMark(int32_t token) const {
    return static_cast<int32_t>(Index(token) % kWindowMarks);
  }
  int32_t Kind(int32_t token) const { return static_cast<int32_t>(Index(token) / kWindowMarks); }
  Text MakeText(uint64_t seed, int64_t length, const MarkLayout& layout) const;
};

class MarkWiring {
 public:
  // A token with a given window mark also gets what `more` gives. `negated` changes one tensor.
  MarkWiring(ProbeBuilder& builder, const std::function<TokenValues(int64_t mark)>& more,
             bool negated = false);

  const MarkTokens& tokens() const { return tokens_; }
  // Every token has a 1 in these two inputs, and its window mark in those of the third.
  int64_t asks() const { return asks_.first; }
  int64_t constant() const { return window_constant_.first; }
  Range window_marks() const { return window_marks_; }
  // Adds a copy of each token, with what `more` gives besides. Call it before those below.
  void AddCopies(Text originals, const std::function<TokenValues(int64_t i)>& more);
  // The most pairs that a layout may make special.
  int64_t MostSpecialPairs() const;

  // Each of these takes outputs, so call it once, and before another family starts.
  ReadoutGroup Window();
  ReadoutGroup CompressedRows();
  ReadoutGroup Pointer();
  ReadoutGroup RowAngles();
  ReadoutGroup Markers();

  // A row at position 0 that later tokens attend to shows every frequency.
  Probe Frequencies();
  Probe LargeScores(ReadoutGroup window);

 private:
  TokenValues ValuesOf(int32_t mark, int32_t kind) const;
  int64_t WindowChannel(int64_t layer, int64_t i) const;
  int64_t MarkChannel(int64_t layer, int64_t i) const;
  void WireWindow(int64_t n, int64_t query);
  void WireCompressor(int64_t n, bool negated);
  void WireIndexer(int64_t n, int64_t query);

  ProbeBuilder& builder_;
  // `carriers_` lights the shown pairs of a window row, and the constant of a compressed row.
  Range asks_, window_constant_, carriers_, window_marks_, preferred_, kinds_;
  MarkTokens tokens_;
};

// Rotated pair `i` of kShownPairs, from the fastest to the slowest.
int64_t ShownPair(const Config& config, int64_t i);
// Makes a head attend to the window row `distance` back. The row must hold `row_size` in the first
// channel of each shown pair, and the query channel kNormedLength.
void PointBack(ProbeBuilder& builder, int64_t layer, int64_t head, int64_t query, int64_t distance,
               float row_size);

std::string ExplainWindow(const Evidence& evidence, const MarkTokens& marks);
std::string ExplainCompressedRows(const Evidence& evidence, const MarkTokens& marks);
// The readouts with `item` 0 show the row that was found, and the others its angle.
std::string ExplainPointer(const Evidence& evidence);
// `otherwise`, unless the evidence is first wrong at a power of two.
std::string ExplainRotation(const Evidence& evidence, const std::string& otherwise);
// Each readout shows the sine of a pair's angle at its position; `item` is the pair.
std::string ExplainFrequencies(const Evidence& evidence);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_MARKS_H_
