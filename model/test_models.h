// What the tests share: models of awkward shapes, and a matcher for refusals.
#ifndef LOCKSTEP_MODEL_TEST_MODELS_H_
#define LOCKSTEP_MODEL_TEST_MODELS_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "model/checkpoint.h"
#include "model/error.h"
#include "model/json.h"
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

// The message of the InputError that `action` throws.
template <typename Action>
std::string RefusalOf(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(nothing was refused)";
}

inline std::string ContentOf(const Path& path) { return ReadFile(path, 1 << 30); }

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

}  // namespace lockstep

#define EXPECT_REFUSED(statement, cause) \
  EXPECT_THAT(::lockstep::RefusalOf([&] { statement; }), ::testing::HasSubstr(cause))

#endif  // LOCKSTEP_MODEL_TEST_MODELS_H_
