// A checkpoint folder in the released layout.
#ifndef LOCKSTEP_MODEL_CHECKPOINT_H_
#define LOCKSTEP_MODEL_CHECKPOINT_H_

#include <set>
#include <vector>

#include "model/config.h"
#include "model/engram.h"
#include "model/safetensors.h"
#include "model/weights.h"

namespace lockstep {

// Opening maps the files and checks the type and shape of every tensor of the text model. It reads
// no weight. A draft head is used only if it is whole; otherwise Config::why_no_draft says what is
// wrong with it. Other tensors, such as the vision tower's, are ignored.
class Checkpoint {
 public:
  explicit Checkpoint(Path folder);

  const Path& folder() const { return folder_; }
  const Config& config() const { return config_; }
  const Engram& engram() const { return engram_; }
  // These point into the mapped files, and live as long as the checkpoint.
  const Weights& weights() const { return weights_; }
  const DraftWeights& draft_weights() const { return draft_weights_; }
  const std::vector<SafetensorsFile>& files() const { return files_; }
  // Those that hold some of the draft head and none of the text model.
  const std::vector<SafetensorsFile>& draft_files() const { return draft_files_; }

 private:
  void OpenDraftHead(const std::set<Path>& text_files);

  Path folder_;
  Config config_;
  std::vector<SafetensorsFile> files_;
  Weights weights_;
  Engram engram_;
  std::vector<SafetensorsFile> draft_files_;
  DraftWeights draft_weights_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_CHECKPOINT_H_
