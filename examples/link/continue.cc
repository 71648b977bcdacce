// `continue FOLDER` prints the eight likeliest tokens after 5, 6 and 7, each after those before it.
#include <cstdio>

#include "engine/engine.h"

int main(int argc, char** argv) try {
  lockstep::Knobs knobs;
  knobs.anchors_per_prompt = 0;  // It leaves nothing in the prefix cache.
  const lockstep::Engine engine(argc > 1 ? argv[1] : ".", knobs);
  const std::vector<int32_t> prompt = {5, 6, 7};
  for (const int32_t token : engine.NewSequence().Generate(prompt, {.max_tokens = 8}).tokens)
    std::printf("%d\n", token);
} catch (const lockstep::InputError& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
