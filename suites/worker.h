// The engine's side of docs/protocol.md.
#ifndef LOCKSTEP_SUITES_WORKER_H_
#define LOCKSTEP_SUITES_WORKER_H_

#include <cstdio>
#include <functional>
#include <string>

#include "suites/subject.h"

namespace lockstep {

inline constexpr int64_t kMaxRequestBytes = int64_t{256} << 20;

struct Served {
  std::string name;
  Model model;
  std::unique_ptr<Subject> subject;
  bool snapshots = true;
  bool prompts = true;
  bool invariant = true;
};

// Answers each line of `in` until it ends. `open` is given the model that is asked for.
void Serve(std::FILE* in, std::FILE* out, const std::function<Served(const std::string&)>& open);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_WORKER_H_
