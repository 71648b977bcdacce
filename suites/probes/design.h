// A checkpoint whose weights are chosen one by one.
#ifndef LOCKSTEP_SUITES_PROBES_DESIGN_H_
#define LOCKSTEP_SUITES_PROBES_DESIGN_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/config.h"
#include "model/synth.h"

namespace lockstep {

// The layer number that stands for a stage of the draft head.
constexpr int64_t DraftStage(int64_t stage) { return (1 << 20) + stage; }
// "layers.3.attn.wkv.weight", or "mtp.0.attn.wkv.weight".
std::string InLayer(int64_t layer, std::string_view tensor);

// A tensor that is not given is all zeros, so a layer starts out doing nothing. Zeros take no disk
// space.
class Design {
 public:
  using Put = std::function<void(int64_t row, int64_t col, float value)>;
  // Gives the values that are not zero. It may be called more than once.
  using Generator = std::function<void(const Matrix& shape, const Put& put)>;

  // `shape` is a `text_config`, as WriteCheckpoint() takes it.
  explicit Design(Json shape);

  const Json& shape() const { return shape_; }
  // The two engram sizes that follow from the vocabulary are not yet filled in.
  const Config& config() const { return config_; }

  // Values are rounded to the tensor's format. Those of Set() replace the others.
  void Set(const std::string& tensor, int64_t row, int64_t col, float value);
  void Set(int64_t layer, std::string_view tensor, int64_t row, int64_t col, float value);
  void Generate(const std::string& tensor, Generator generator);
  void Fill(const std::string& tensor, std::function<float(int64_t row, int64_t col)> value);
  // Otherwise each group's scale follows from its values, and neighbours differ.
  void FixScale(const std::string& tensor, float scale) { fixed_scales_[tensor] = scale; }
  // Every tensor whose name holds `part`, and that has no generator, is random as in a preset.
  void Randomise(const std::string& part) { random_.push_back(part); }
  // Leaves the scales of empty groups zero too, and all but some rows of a large random tensor.
  void SaveDiskSpace() { saves_disk_space_ = true; }

  void Write(const Path& folder, const SynthOptions& options = {}) const;

 private:
  struct Entry {
    int64_t row, col;
    float value;
  };

  void ForEachValue(const std::string& name, const Matrix& m, const Put& put) const;
  void ChooseScales(const std::string& name, const Matrix& m, std::span<uint8_t> scales) const;
  std::vector<uint8_t> Tensor(const std::string& name, const Matrix& m) const;

  Json shape_;
  Config config_;
  std::map<std::string, std::vector<Entry>> entries_;
  std::map<std::string, Generator> generators_;
  std::map<std::string, float> fixed_scales_;
  std::vector<std::string> random_;
  bool saves_disk_space_ = false;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_DESIGN_H_
