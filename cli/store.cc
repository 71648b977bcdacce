#include <fmt/chrono.h>

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "cli/command.h"
#include "engine/store/index.h"
#include "engine/store/upkeep.h"

namespace lockstep::cli {
namespace {

std::tm LocalTime(std::time_t time) {
  std::tm local{};
  localtime_r(&time, &local);
  return local;
}

struct StoreFlags {
  std::string dir;
  bool all = false;
};

std::string Amount(const Listing& listing) {
  return fmt::format("{} entries in {}", WithCommas(std::ssize(listing.entries)),
                     ByteSize(listing.bytes()));
}

Verdict ListStore(const StoreFolder& folder) {
  const Listing listing = folder.List();
  std::multimap<int64_t, std::vector<std::string>, std::greater<>> by_use;
  int64_t pages = 0;
  int64_t page_bytes = 0;
  for (const auto& [name, facts] : listing.entries) {
    if (name.kind == EntryKind::kPage) {
      ++pages;
      page_bytes += facts.bytes;
      continue;
    }
    std::string model = "unreadable";
    try {
      const SnapshotOwner owner = EntryReader(folder.path(), name).owner();
      model = fmt::format("{:.8} {}", Hex(owner.fingerprint), Name(owner.revision));
    } catch (const InputError&) {
      // fsck says why.
    }
    const std::tm used = LocalTime(facts.used_ns / 1'000'000'000);
    by_use.insert({facts.used_ns,
                   {std::string(Name(name.kind)), WithCommas(name.end), ByteSize(facts.bytes),
                    fmt::format("{:%F %T}", used), model, Hex(name.key)}});
  }
  std::vector<std::vector<std::string>> rows = {
      {"kind", "tokens", "own size", "last used", "model", "key"}};
  for (const auto& entry : by_use) rows.push_back(entry.second);
  if (!by_use.empty()) fmt::print("{}", Columns(rows));
  fmt::print("{}: {}, of which {} shared pages in {}; the budget is {}\n", folder.path().string(),
             Amount(listing), WithCommas(pages), ByteSize(page_bytes),
             ByteSize(folder.budget_bytes()));
  return Verdict::kPass;
}

Verdict CheckStore(const StoreFolder& folder) {
  // Writers are held up only for the listing, and one that is stuck does not hold this up.
  StoreFolder::Lock lock;
  try {
    lock = folder.TakeLock();
  } catch (const StoreBusy& busy) {
    fmt::print("{}\n", busy.what());
  }
  const Listing listing = folder.List();
  lock.reset();
  const auto show = [](const std::string& line) { fmt::print("{}\n", Excerpt(line, 2000)); };
  for (const Path& path : listing.drafts)
    show(path.string() + ": unfinished: its writer died; harmless");
  for (const Path& path : listing.others)
    show(path.string() + ": foreign: not an entry; left alone");
  const std::vector<Damage> damage = FindDamage(folder, listing);
  for (const Damage& d : damage) show(d.cause);
  std::vector<Status> statuses(damage.size(), Status::kFail);
  if (!listing.entries.empty()) statuses.push_back(Status::kPass);
  const Verdict verdict = VerdictOf(statuses);
  fmt::print(
      "{}: {}\n", UppercaseName(verdict),
      statuses.empty() ? "the store has no entry to check"
      : damage.empty()
          ? Amount(listing) + ", all intact"
          : fmt::format(
                "of {}, {} are damaged or need a page that is; 'lockstep store gc' removes them",
                Amount(listing), damage.size()));
  return verdict;
}

Verdict CleanStore(const StoreFolder& folder, bool all, bool evict) {
  const StoreFolder::Lock lock = folder.TakeLock();
  Listing listing = folder.List();
  const std::string before = Amount(listing);
  if (all) {
    for (const auto& entry : std::exchange(listing.entries, {})) folder.Remove(entry.first);
  }
  CollectGarbage(folder, listing);
  StoreIndex index;
  index.Refresh(folder);
  if (evict) index.Evict(folder, {});
  fmt::print("{}: from {} to {}\n", folder.path().string(), before, Amount(index.listing()));
  return Verdict::kPass;
}

// A store that was copied or renamed can be named itself.
bool HoldsEntries(const Path& folder) {
  return std::any_of(std::filesystem::directory_iterator(folder), {}, [](const auto& file) {
    return EntryName::Parse(file.path().filename().string()).has_value();
  });
}

}  // namespace

Action StoreCommand(CLI::App& app) {
  const auto flags = std::make_shared<StoreFlags>();
  app.require_subcommand(1);
  CLI::App* const ls =
      app.add_subcommand("ls", "List the anchors and prompts, the last used first");
  CLI::App* const fsck = app.add_subcommand("fsck", "Read everything, and name what is damaged");
  CLI::App* const gc =
      app.add_subcommand("gc", "Remove what is damaged, unfinished or over the budget");
  gc->add_flag("--all", flags->all, "Remove every entry");
  for (CLI::App* const command : {ls, fsck, gc}) {
    command->add_option("DIR,--dir", flags->dir, "In place of DSV41_PREFIX_CACHE_DIR")
        ->check(CLI::ExistingDirectory);
  }
  return [=](Knobs knobs) {
    if (!flags->dir.empty()) knobs.prefix_cache_dir = flags->dir;
    const bool itself = !flags->dir.empty() && HoldsEntries(flags->dir);
    const Path path = itself ? std::filesystem::canonical(flags->dir) : StoreFolder::PathFor(knobs);
    if (!exists(symlink_status(path))) {
      fmt::print("{}: nothing has been stored there\n", path.string());
      return fsck->parsed() ? Verdict::kUndecided : Verdict::kPass;
    }
    const StoreFolder folder(path, knobs);
    if (!gc->parsed()) return ls->parsed() ? ListStore(folder) : CheckStore(folder);
    // A shell without the knob does not know the budget of the server that fills the store.
    return CleanStore(folder, flags->all, knobs.prefix_cache_gb > 0);
  };
}

}  // namespace lockstep::cli
