// Models of awkward shapes, for tests.
#ifndef LOCKSTEP_MODEL_TEST_MODELS_H_
#define LOCKSTEP_MODEL_TEST_MODELS_H_

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/test_matchers.h"
#include "model/checkpoint.h"
#include "model/presets.h"
#include "model/synth.h"

namespace lockstep {

inline Path TestData(const std::string& name) { return Path(LOCKSTEP_TESTDATA) / name; }

inline std::vector<std::string> ShapeNames() {
  const Json shapes = ReadJson(TestData("shapes.json"), 1 << 20);
  std::vector<std::string> names;
  for (const auto& shape : shapes.items()) names.push_back(shape.key());
  return names;
}

inline Json Shape(const std::string& name) {
  Json shape = PresetShape("toy");
  shape.update(ReadJson(TestData("shapes.json"), 1 << 20).at(name));
  return shape;
}

// That shape with a draft head. Its text model is the same.
inline Json WithDraftHead(Json shape) {
  const int64_t last = shape["num_hidden_layers"].get<int64_t>() - 1;
  shape.update({{"num_nextn_predict_layers", 2},
                {"dspark_block_size", 3},
                {"dspark_target_layer_ids", std::set{last / 2, last}},
                {"dspark_markov_rank", shape["hidden_size"] == 64 ? 64 : 20}});
  return shape;
}

// A name may end in "+draft". Written on first use, and removed when the tests end.
inline std::shared_ptr<const Checkpoint> CheckpointOfShape(const std::string& name,
                                                           uint64_t seed = kDefaultSeed) {
  static const ScratchFolder scratch;
  static std::map<Path, std::shared_ptr<const Checkpoint>> made;
  const Path folder = scratch.path() / (name + std::to_string(seed));
  if (!made.contains(folder)) {
    const Json shape = Shape(name.substr(0, name.find('+')));
    WriteSynthetic(name.ends_with("+draft") ? WithDraftHead(shape) : shape, seed, folder);
    made[folder] = std::make_shared<const Checkpoint>(folder);
  }
  return made[folder];
}

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_TEST_MODELS_H_
