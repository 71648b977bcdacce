#include "harness/diagnosis/shrink.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "harness/diagnosis/repro_file.h"

namespace lockstep {
namespace {

// Up to here a case stays fed from position 0, which any engine can replay.
constexpr int64_t kLongestPrefixKept = 600;

class Shrinker {
 public:
  Shrinker(Case failing, const Config& config, const std::function<bool(const Case&)>& fails)
      : best_(std::move(failing)), config_(config), fails_(fails) {}

  Case Run() {
    if (best_.stream.fed) Try([](Case& c) { c.stream.fed = false; });
    do {
      shrunk_ = false;
      DropSlots();
      DropSteps();
      JoinFeeds();
      FeedFromZero();
      PlantThePrefix();

      for (size_t i = 0; i < best_.steps.size(); ++i) LowerCounts(i);
      ResetKnobs();
    } while (shrunk_);
    return best_;
  }

 private:
  using Kind = Step::Kind;

  template <typename Change>
  bool Try(const Change& change) {
    Case c = best_;
    change(c);
    if (c.steps.empty() || !c.IsValid(config_) || !fails_(c)) return false;
    best_ = std::move(c);
    shrunk_ = true;
    return true;
  }

  // Few slots have a part in a failure, and most steps only bring them to their positions.
  void DropSlots() {
    if (best_.Limits() == SlotLimits()) return;
    KeepLastCalls();
    LowerBy([&] { return std::ssize(best_.steps) - 1; },
            [](Case& c, int64_t amount) { c.steps.resize(c.steps.size() - amount); });
    std::set<int64_t> slots;
    for (const Step& step : best_.steps) slots.insert(step.slot);
    for (const int64_t slot : slots)
      Try([&](Case& c) {
        std::erase_if(c.steps, [&](const Step& step) { return step.slot == slot; });
      });
    for (const int64_t slot : slots) KeepLastStepsOf(slot);
  }

  void KeepLastCalls() {
    const std::vector<Step>& steps = best_.steps;
    int64_t cut = std::ssize(steps);
    for (int calls = 1; calls <= 4 && cut > 0; ++calls) {
      const int64_t batch = steps[--cut].batch;
      while (batch > 0 && cut > 0 && steps[cut - 1].batch == batch) --cut;
      if (TryJoining([&](int64_t index) { return index < cut; })) return;
    }
  }

  void KeepLastStepsOf(int64_t slot) {
    int64_t tries = 0;
    for (int64_t cut = std::ssize(best_.steps) - 1; cut > 0 && tries < 4; --cut) {
      if (best_.steps[cut].slot != slot) continue;
      ++tries;
      if (TryJoining([&](int64_t index) { return index < cut && best_.steps[index].slot == slot; }))
        return;
    }
  }

  // Replaces those steps by one feed of as many tokens, in each slot that is used later.
  bool TryJoining(const std::function<bool(int64_t)>& is_joined) {
    StepCursor cursor;
    std::map<int64_t, Step> begins;
    std::vector<Step> steps;
    for (int64_t i = 0; i < std::ssize(best_.steps); ++i) {
      const Step& step = best_.steps[i];
      cursor.Take(step);
      const StepCursor::Spot spot = cursor.At(step);
      if (is_joined(i)) {
        begins[step.slot] = {
            .kind = Kind::kBegin, .count = spot.offset, .slot = step.slot, .text = spot.text};
      } else {
        steps.push_back(step);
      }
    }
    for (const auto& [slot, begin] : begins) {
      if (std::ranges::count(steps, slot, &Step::slot) > 0) steps.insert(steps.begin(), begin);
    }
    return steps.size() < best_.steps.size() && Try([&](Case& c) { c.steps = steps; });
  }

  // Long runs first, and from the end: what follows a failure never matters.
  void DropSteps() {
    for (int64_t run = static_cast<int64_t>(std::bit_floor(best_.steps.size())); run > 0;
         run /= 2) {
      for (int64_t end = std::ssize(best_.steps); end >= run; end -= run) {
        Try([&](Case& c) { c.steps.erase(c.steps.begin() + end - run, c.steps.begin() + end); });
      }
    }
  }

  // All that comes before some step may be no more than a way to get there.
  void JoinFeeds() {
    // With several slots, DropSlots() has done this.
    const bool one_slot =
        std::ranges::all_of(best_.steps, [](const Step& step) { return step.slot == 0; });
    for (size_t end = best_.steps.size(); end > 1 && one_slot; --end) {
      StepCursor cursor;
      for (const Step& step : std::span(best_.steps).first(end)) cursor.Take(step);
      if (cursor.on_stream() && Try([&](Case& c) {
            c.steps.erase(c.steps.begin() + 1, c.steps.begin() + static_cast<int64_t>(end));
            c.steps[0] = {Kind::kBegin, cursor.offset()};
          })) {
        break;
      }
    }
    for (int64_t i = std::ssize(best_.steps) - 1; i > 0; --i) {
      if (best_.steps[i].kind != Kind::kFeed || best_.steps[i - 1].kind != Kind::kFeed ||
          best_.steps[i].slot != best_.steps[i - 1].slot)
        continue;
      Try([&](Case& c) {
        c.steps[i].count += c.steps[i - 1].count;
        c.steps.erase(c.steps.begin() + i - 1);
      });
    }
  }

  void FeedFromZero() {
    if (best_.stream.start == 0) return;
    Try([&](Case& c) {
      const int64_t start = std::exchange(c.stream, {0, c.stream.seed}).start;
      for (Step& step : c.steps) {
        // Keeps the place in a pair and, for the usual window, in the ring.
        if (step.kind == Kind::kBegin && step.text == 0)
          step.count = std::min(start + step.count, 256 + (start + step.count) % 256);
      }
    });
  }

  void PlantThePrefix() {
    const Step first = best_.steps.front();
    if (best_.stream.fed || first.kind != Kind::kBegin || first.count == 0 || first.text > 0)
      return;
    if (best_.stream.start == 0 && first.count <= kLongestPrefixKept) return;
    Try([&](Case& c) { c.stream.start += std::exchange(c.steps.front().count, 0); });
  }

  // Takes away as much as it can: half, then a quarter, down to 1. Even amounts keep a parity.
  template <typename Lower>
  void LowerBy(const std::function<int64_t()>& room, const Lower& lower) {
    for (auto amount = static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(room(), 0)));
         amount > 0; amount /= 2) {
      if (amount <= room()) Try([&](Case& c) { lower(c, amount); });
    }
  }

  void LowerCounts(size_t i) {
    const auto spare = [&] {
      return best_.steps[i].count - (best_.steps[i].kind == Kind::kBegin ? 0 : 1);
    };
    const auto shorten = [i](Case& c, int64_t amount) {
      c.steps[i].count -= amount;
      c.steps[i].kept = std::min(c.steps[i].kept, c.steps[i].count);
    };
    LowerBy([&] { return best_.steps[i].reject; },
            [&](Case& c, int64_t amount) {
              shorten(c, amount);
              c.steps[i].reject -= amount;
            });
    LowerBy(spare, shorten);
    const Kind before = i == 0 ? Kind::kSave : best_.steps[i - 1].kind;
    // Where it matters how far the first block reaches, a planted state can do the reaching.
    if (before != Kind::kBegin || best_.steps[i].kind != Kind::kFeed) return;
    if (best_.stream.start == 0 && best_.steps[i].count <= kLongestPrefixKept) return;
    LowerBy(spare, [&](Case& c, int64_t amount) {
      shorten(c, amount);
      c.steps[i - 1].count += amount;
    });
  }

  void ResetKnobs() {
    for (const Knob& knob : KnobTable()) {
      const std::string usual = knob.Get(Knobs());
      if (IsReplayed(knob) && knob.Get(best_.knobs) != usual)
        Try([&](Case& c) { knob.Set(c.knobs, usual); });
    }
  }

  Case best_;
  const Config& config_;
  const std::function<bool(const Case&)>& fails_;
  bool shrunk_ = false;
};

}  // namespace

Case Shrink(Case failing, const Config& config, const std::function<bool(const Case&)>& fails) {
  return Shrinker(std::move(failing), config, fails).Run();
}

}  // namespace lockstep
