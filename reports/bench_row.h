// What `bench`, `sweep` and `gate` measure: rows, each timed and checked several times.
#ifndef LOCKSTEP_REPORTS_BENCH_ROW_H_
#define LOCKSTEP_REPORTS_BENCH_ROW_H_

#include <array>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "reports/document.h"
#include "reports/statistics.h"

namespace lockstep {

enum class RowKind { kPrefill, kReplay, kDecode, kBatch, kSpeculative, kAgent, kSave, kRestore };
inline constexpr std::array<std::string_view, 8> kRowWords = {
    "prefill", "replay", "decode", "batch", "speculative", "agent", "save", "restore"};
constexpr std::string_view Name(RowKind kind) { return kRowWords[static_cast<size_t>(kind)]; }

struct RowLabel {
  RowKind kind = RowKind::kPrefill;
  int64_t block = 0;  // Of a replay. 0 leaves it to the engine's knob.
  int64_t context = 0;
  bool planted = false;
  int64_t sequences = 1;           // Of a batch.
  int64_t acceptance_percent = 0;  // Of a speculative decode: the share of guesses that stay.

  // "replay 128", "32k planted", and "replay 128 at 32k planted".
  std::string What() const;
  std::string Where() const;
  std::string Name() const { return What() + " at " + Where(); }
};

enum class Outcome {
  kRight,
  kWrong,
  kCrashed,
  kOutOfMemory,
  kUnable,     // The engine does not offer what the row needs.
  kUndecided,  // The run could not be checked, or the disk is full.
};
std::string_view Name(Outcome outcome);

using Counts = std::map<std::string, int64_t>;

// One prompt of an agent's conversation.
struct TurnSample {
  std::string kind;
  int64_t tokens = 0;
  int64_t unseen = 0;  // Past all that it shares with any earlier prompt.
  int64_t reused = 0;
  double seconds = 0;        // Until the logits of the first token.
  int64_t store_bytes = -1;  // Afterwards, if the store is where the harness sees it.
};

// One timed run, and the check of that run. Unless it is right, its times mean nothing.
struct Sample {
  Outcome outcome = Outcome::kRight;
  std::string detail;  // Why it is not.
  Location location;
  std::string log_end;
  std::string against;  // What it was compared with.
  bool exact = false;   // That is lockstep's bits.

  // The tokens between these positions are those that the engine had never seen, or that a snapshot
  // holds. For an agent they span its longest prompt.
  int64_t start = 0;
  int64_t end = 0;
  int64_t sequences = 1;  // Each has those tokens.
  std::vector<TurnSample> turns;
  int64_t computed = 0;
  int64_t reused = 0;
  bool through_prompt = false;
  double seconds = 0;
  double first_token_seconds = 0;
  double device_seconds = 0;  // By the device's own clock, if the engine tells.

  int64_t peak_bytes = 0;
  int64_t device_peak_bytes = 0;
  int64_t snapshot_bytes = 0;
  Counts logical_bytes;    // By kind of piece.
  Counts committed_bytes;  // This and the next only from an engine with counters.
  Counts work;
  std::string digest;  // Of the logits and the state, if it is exact and has the standard text.

  int64_t variant = 0;  // Of its text. 0 is the standard one.

  // Those that its rate is of.
  int64_t RatedTokens() const;
};

// For keeping it whole, while a run is interrupted.
nlohmann::json SampleJson(const Sample& sample);
Sample SampleOf(const nlohmann::json& json);

struct BenchRow {
  RowLabel label;
  std::vector<Sample> samples{};  // By round. Only the last can be other than right.

  bool required = false;  // The user named it, so it may not be left out.

  bool may_go_on() const { return samples.empty() || samples.back().outcome == Outcome::kRight; }
  // One wrong run takes away the figures of all.
  bool right() const { return !samples.empty() && may_go_on(); }
  // The deadline or the machine kept it from a result, which says nothing about the engine.
  bool IsCutShort() const;
  Status status() const;
  // Why it is not right.
  std::string Trouble() const;

  // These need a row that is right.
  std::vector<double> Rates() const;
  Interval Rate() const { return MedianInterval(Rates(), 0.95); }
  double Median(double Sample::*seconds) const;
  int64_t Most(int64_t Sample::*bytes) const;
};

// The row as a case of report.json.
nlohmann::json RowJson(const BenchRow& row, std::string_view suite);
nlohmann::json IntervalJson(const Interval& interval);
// "pass", or what went wrong.
Cell OutcomeCell(const BenchRow& row);
// Its rate, or its status in place of that.
Cell RateCell(const BenchRow& row);
// "41,200 - 43,900".
std::string IntervalText(const Interval& interval);
// Adds a row that is not right to the failures or the notes. `who` may be empty.
void ExplainRow(const BenchRow& row, const std::string& who, Document& document);
// For the verdict's line: why rows were left out, or are undecided.
std::string RowReasons(const std::vector<BenchRow>& rows);
// Adds a note on each way in which the rows that are right were checked.
void ExplainChecks(const std::vector<BenchRow>& rows, Document& document);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_BENCH_ROW_H_
