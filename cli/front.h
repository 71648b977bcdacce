// The way from a command to the Python front, python/lockstep/chat, which deals in text.
#ifndef LOCKSTEP_CLI_FRONT_H_
#define LOCKSTEP_CLI_FRONT_H_

#include <string>

#include "base/json.h"
#include "cli/command.h"

namespace lockstep::cli {

// What `serve` and `generate` share.
struct FrontFlags {
  ModelFlags model;
  std::string engine, python;
  std::string fault;  // To plant in the worker.
  bool thinking = false;

  void Add(CLI::App& app);
  // Replaces this process by the front. `settings` are the fields of the command's class in
  // settings.py.
  [[noreturn]] void Become(const char* command, const Json& settings) const;
};

}  // namespace lockstep::cli

#endif  // LOCKSTEP_CLI_FRONT_H_
