// Models of awkward shapes, for tests.
#ifndef LOCKSTEP_MODEL_TEST_MODELS_H_
#define LOCKSTEP_MODEL_TEST_MODELS_H_

#include <map>
#include <memory>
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

// Written on first use, and removed when the tests end.
inline std::shared_ptr<const Checkpoint> CheckpointOfShape(const std::string& name,
                                                           uint64_t seed = kDefaultSeed) {
  static const ScratchFolder scratch;
  static std::map<Path, std::shared_ptr<const Checkpoint>> made;
  const Path folder = scratch.path() / (name + std::to_string(seed));
  if (!made.contains(folder)) {
    WriteSynthetic(Shape(name), seed, folder);
    made[folder] = std::make_shared<const Checkpoint>(folder);
  }
  return made[folder];
}

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_TEST_MODELS_H_
