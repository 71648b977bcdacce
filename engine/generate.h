// Answers a prompt, token by token.
#ifndef LOCKSTEP_ENGINE_GENERATE_H_
#define LOCKSTEP_ENGINE_GENERATE_H_

#include <span>

#include "engine/engine.h"
#include "engine/runtime.h"

namespace lockstep {

Generation GenerateReply(Runtime& runtime, LiveState& state, std::span<const int32_t> prompt,
                         const GenerateOptions& options, const Logger& log);

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_GENERATE_H_
