// A trace: named arrays of float32 or int32. docs/formats.md lists the names.
#ifndef LOCKSTEP_GOLDEN_TRACE_H_
#define LOCKSTEP_GOLDEN_TRACE_H_

#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "model/tap.h"

namespace lockstep {

struct Dataset {
  std::vector<int64_t> shape;
  bool integer = false;
  std::vector<uint32_t> words;  // The bits of each value, the last axis running fastest.

  template <typename T>
  static Dataset Of(std::vector<int64_t> shape, const std::vector<T>& values) {
    Dataset dataset{std::move(shape), std::is_integral_v<T>, {}};
    dataset.words.reserve(values.size());
    for (const T value : values) dataset.words.push_back(std::bit_cast<uint32_t>(value));
    return dataset;
  }

  int64_t rows() const { return shape.empty() ? 1 : shape.front(); }
  int64_t row_size() const { return rows() == 0 ? 0 : std::ssize(words) / rows(); }
  double Value(int64_t i) const {
    return integer ? static_cast<double>(std::bit_cast<int32_t>(words[i]))
                   : static_cast<double>(std::bit_cast<float>(words[i]));
  }
};

struct Trace {
  std::map<std::string, Dataset> datasets;  // Names have no leading slash.
  std::map<std::string, std::string> attributes;
  std::string source;  // Names the trace in messages.

  const Dataset* Find(const std::string& name) const;
  // A one-dimensional dataset of integers. Throws an InputError if there is none.
  std::vector<int32_t> List(const std::string& name) const;
  // The position, or compressed row, that each row of the dataset `name` belongs to.
  std::vector<int32_t> RowNumbers(const std::string& name, Axis axis) const;
};

// "layers/3/q", or "logits".
std::string DatasetName(Stage stage, int64_t layer);
// The stage and layer of such a name. The index is left 0.
std::optional<Site> SiteOfDataset(const std::string& name);

// Adds every stage that it sees to a trace. The tokens must be fed from position 0.
class Recorder final : public Tap {
 public:
  Recorder(const Config& config, int64_t tokens, Trace& trace);

  void See(const Site& site, std::span<float> values) override { Record(site, values); }
  void See(const Site& site, std::span<int32_t> values) override { Record(site, values); }

 private:
  template <typename T>
  void Record(const Site& site, std::span<T> values);
  Dataset& DatasetOf(Stage stage, int64_t layer);

  const Config& config_;
  Trace& trace_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_GOLDEN_TRACE_H_
