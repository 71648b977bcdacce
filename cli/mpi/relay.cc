#include "cli/mpi/relay.h"

#include <poll.h>

#include <cstring>
#include <map>

#include "base/error.h"
#include "base/signals.h"
#include "base/stopwatch.h"
#include "engine/shards/rank.h"

namespace lockstep::cli {
namespace {

// A message ends in the number of its engine. That alone means that the engine has gone, and an
// empty message that all have.
std::string Addressed(std::string message, int64_t engine) {
  return message.append(reinterpret_cast<const char*>(&engine), sizeof(engine));
}

class Exchange {
 public:
  Exchange(const World& world, const Knobs& knobs)
      : world_(world), timeout_seconds_(static_cast<double>(knobs.rank_timeout_seconds)) {}

  // Each rank's reply is fetched even if the engine goes meanwhile. False if it has gone.
  bool Round(int64_t engine, const Socket& socket) const {
    std::vector<std::string> messages(world_.size());
    try {
      for (int rank = 1; rank < world_.size(); ++rank) messages[rank] = socket.ReadMessage();
    } catch (const SystemError&) {
      return false;
    }
    std::vector<int> asked;
    for (int rank = 1; rank < world_.size(); ++rank) {
      if (messages[rank].empty()) continue;
      world_.Send(rank, Addressed(std::move(messages[rank]), engine), Watch(rank));
      asked.push_back(rank);
    }
    for (const int rank : asked) messages[rank] = world_.Receive(rank, Watch(rank));
    return std::ranges::all_of(asked, [&](int rank) { return Delivered(socket, messages[rank]); });
  }

  void TellAll(const std::string& message) const {
    for (int rank = 1; rank < world_.size(); ++rank) world_.Send(rank, message, Watch(rank));
  }

  // Each must answer, as finalising would wait for a silent one without end.
  void Dismiss() const {
    TellAll("");
    for (int rank = 1; rank < world_.size(); ++rank) world_.Receive(rank, Watch(rank));
  }

  static bool Delivered(const Socket& socket, const std::string& message) {
    try {
      socket.WriteMessage(message);
      return true;
    } catch (const SystemError&) {
      return false;
    }
  }

 private:
  std::function<void()> Watch(int rank) const {
    return [rank, clock = WakingClock(), this]() mutable {
      HeldSignals::ThrowIfOneWaits();
      if (clock.Tick() > timeout_seconds_)
        Refuse("rank {} has been silent for {} s (see DSV41_EP_TIMEOUT)", rank, timeout_seconds_);
    };
  }

  const World& world_;
  double timeout_seconds_;
};

}  // namespace

void Relay(const World& world, const Socket& listener, const Knobs& knobs,
           const std::function<bool()>& finished) {
  const Exchange exchange(world, knobs);
  std::map<int64_t, Socket> engines;
  for (int64_t next = 0; !finished(); HeldSignals::ThrowIfOneWaits()) {
    std::vector<pollfd> waits;
    waits.reserve(engines.size() + 1);
    for (const auto& [number, socket] : engines) waits.push_back({socket.descriptor(), POLLIN, 0});
    waits.push_back({listener.descriptor(), POLLIN, 0});
    if (poll(waits.data(), waits.size(), 20) <= 0) continue;
    auto wait = waits.begin();
    std::erase_if(engines, [&](const auto& engine) {
      const bool gone = wait++->revents != 0 && !exchange.Round(engine.first, engine.second);
      if (gone) exchange.TellAll(Addressed("", engine.first));
      return gone;
    });
    if (wait->revents != 0)
      Exchange::Delivered(engines.emplace(next++, listener.Accept()).first->second,
                          std::to_string(world.size()));
  }
  exchange.Dismiss();
}

void ServeRelay(const World& world, const Knobs& knobs) {
  Rank rank(knobs, world.rank(), world.size());
  const auto patient = [] {};
  for (std::string message; !(message = world.Receive(0, patient)).empty();) {
    int64_t engine = 0;
    const size_t size = message.size() - sizeof(engine);
    std::memcpy(&engine, &message[size], sizeof(engine));
    size == 0 ? rank.Forget(engine)
              : rank.Answer(engine, {message.data(), size},
                            [&](const std::string& reply) { world.Send(0, reply, patient); });
  }
  world.Send(0, "", patient);
}

}  // namespace lockstep::cli
