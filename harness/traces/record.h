// Makes traces and goldens by feeding a subject.
#ifndef LOCKSTEP_HARNESS_TRACES_RECORD_H_
#define LOCKSTEP_HARNESS_TRACES_RECORD_H_

#include "golden/trace.h"
#include "harness/subject/subject.h"

namespace lockstep {

// Feeds `tokens` in blocks from wherever the subject is. Taps need it to be at position 0.
Trace RecordTrace(const Model& model, Subject& subject, const std::vector<int32_t>& tokens,
                  int64_t block, bool taps);

// What a golden pins. A golden is a trace that carries this in its attributes.
struct Recipe {
  Model model;
  int64_t start = 0;  // Above 0: a state is planted there first.
  std::vector<int32_t> tokens;
};

// Logits, and a digest of each piece of the state that is left.
Trace RecordGolden(const Recipe& recipe, Subject& subject, int64_t block, const Knobs& knobs);

// Opens the model that the golden names, or `model` if that is given. Throws an InputError unless
// the golden is of those weights and of this arithmetic.
Recipe RecipeOf(const Trace& golden, const std::string& model, const Knobs& knobs);

// The goldens that come with lockstep, by file name.
std::map<std::string, Recipe> StandardRecipes(const Knobs& knobs);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_TRACES_RECORD_H_
