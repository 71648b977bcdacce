// The base of the faults that change a back end's operations.

#ifndef LOCKSTEP_FAULTS_SABOTEUR_H_
#define LOCKSTEP_FAULTS_SABOTEUR_H_

#include <memory>
#include <vector>

#include "faults/faults.h"

namespace lockstep {

// A back end that also knows the plans of the pass that it is running.
class Saboteur : public BackendWrapper {
 public:
  using Plans = std::vector<BlockPlan>;

  Saboteur(std::unique_ptr<Backend> inner, const Config& config, std::shared_ptr<const Plans> plans)
      : BackendWrapper(std::move(inner)), config_(config), plans_(std::move(plans)) {}

  void Run(const op::Op& operation) final {
    op::Op changed = operation;
    Before(changed);
    BackendWrapper::Run(changed);
    After(changed);
  }

 protected:
  virtual void Before(op::Op& /*operation*/) {}
  virtual void After(const op::Op& /*operation*/) {}

  const Plans& plans() const { return *plans_; }
  const BlockPlan& plan() const { return plans_->front(); }
  // Whether the pass is one block of the text model.
  bool alone() const { return plans_->size() == 1 && !plan().draft; }

  template <typename T>
  std::vector<T> Fetch(const T* from, int64_t count) {
    std::vector<T> values(count);
    Download(from, WritableBytesOf(values));
    return values;
  }

  const Config& config_;

 private:
  std::shared_ptr<const Plans> plans_;
};

template <typename Broken>
Fault InBackend(std::string_view name, std::string_view what) {
  return {name, what, [](const Config& config, const Knobs& /*knobs*/) {
            const auto plans = std::make_shared<Saboteur::Plans>();
            Seams seams;
            seams.pass = [plans](std::span<BlockPlan> given) {
              plans->assign(given.begin(), given.end());
            };
            seams.backend = [plans, &config](std::unique_ptr<Backend> inner) {
              return std::make_unique<Broken>(std::move(inner), config, plans);
            };
            return seams;
          }};
}

}  // namespace lockstep

#endif  // LOCKSTEP_FAULTS_SABOTEUR_H_
