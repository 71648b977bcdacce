// The engine's side of docs/protocol.md.
#ifndef LOCKSTEP_HARNESS_PROTOCOL_WORKER_H_
#define LOCKSTEP_HARNESS_PROTOCOL_WORKER_H_

#include <cstdio>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "harness/subject/subject.h"
#include "harness/subject/work_counts.h"

namespace lockstep {

inline constexpr int64_t kMaxRequestBytes = int64_t{256} << 20;

struct WorkerEngine {
  std::string name;
  Model model;
  std::unique_ptr<Subject> subject;
  bool snapshots = true;
  bool prompts = true;
  bool invariant = true;
  std::shared_ptr<const WorkCounts> work{};  // Null if it is not counted.
  std::string isa{};
  int64_t threads = 1;
  // After each request it spins until its speed has fallen by this share.
  double slowdown = 0;
  bool exact = true;
  bool generates = false;
};

// "worker --revision 1017", and the fault to plant, if there is one.
std::string WorkerArguments(Revision revision, std::string_view fault);

void LogToStandardError(const std::string& line);
// The fields of the reply to `generate`.
nlohmann::json GenerationJson(const Generation& reply);

// Answers each line of `in` until it ends. `open` is given the model that is asked for.
void Serve(std::FILE* in, std::FILE* out,
           const std::function<WorkerEngine(const std::string&)>& open);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_PROTOCOL_WORKER_H_
