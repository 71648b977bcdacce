// The store under damage, shortage and company. Ask() holds every answer to a cold run.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "engine/test_stores.h"
#include "model/fingerprint.h"

namespace lockstep {
namespace {

TEST_F(StoreTest, IsPrivateToItsUser) {
  using std::filesystem::perms;
  MakeFolder(StoreFolder::PathFor(knobs_));
  permissions(StoreFolder::PathFor(knobs_), perms::all);
  Ask(SomeTokens(1100));
  EXPECT_EQ(status(StoreFolder::PathFor(knobs_)).permissions(), perms::owner_all);
  for (const auto& file : Files())
    EXPECT_EQ(status(file.first).permissions(), perms::owner_read | perms::owner_write);
}

TEST_F(StoreTest, WritesNothingThroughALinkAndStillAnswers) {
  MakeFolder(knobs_.prefix_cache_dir);
  MakeFolder(scratch_.path() / "elsewhere");
  create_symlink(scratch_.path() / "elsewhere", StoreFolder::PathFor(knobs_));
  Ask(SomeTokens(300));
  EXPECT_THAT(log_, HasSubstr("must be a folder of this user's own"));
  EXPECT_TRUE(is_empty(scratch_.path() / "elsewhere"));
}

TEST_F(StoreTest, EveryFileDamagedInTurnIsNamedMissedAndHealed) {
  const Tokens prompt = SomeTokens(2400);
  Ask(prompt);
  const auto sound = Files();
  Random random(1);
  for (const auto& [path, content] : sound) {
    const auto flipped = [bytes = content](int64_t at) {
      std::string copy = bytes;
      copy[at] ^= 4;
      return copy;
    };
    const int64_t size = std::ssize(content);
    const std::string& foreign =
        (path == sound.begin()->first ? *sound.rbegin() : *sound.begin()).second;
    for (const std::string& damaged :
         {std::string(), content.substr(0, size - 1), content + "x", foreign,
          flipped(random.Below(64)), flipped(random.Below(size)), flipped(size - 17)}) {
      SCOPED_TRACE(path.filename().string());
      for (const auto& file : Files()) remove(file.first);
      for (const auto& file : sound)
        WriteFile(file.first, file.first == path ? damaged : file.second);
      ASSERT_THAT(Fsck(), HasSubstr(path.string()));
      if (Ask(prompt) < 2144) {
        EXPECT_THAT(log_, HasSubstr("[prefix-cache] MISS entry=" + path.string()));
      }
      ASSERT_EQ(Ask(prompt), 2144);
      // An earlier anchor is not read, and so not healed, while a later one serves.
      if (path.extension() != ".anchor" || path.string().ends_with("-2144.anchor")) {
        ASSERT_EQ(Fsck(), "");
      }
    }
  }
}

TEST_F(StoreTest, SeveralDamagedPagesHealAtOnce) {
  Ask(SomeTokens(3500));
  for (auto [path, content] : Files()) {
    content[content.size() - 99] ^= 1;
    if (path.extension() == ".page") WriteFile(path, content);
  }
  EXPECT_EQ(Ask(SomeTokens(3500)), 172);
  EXPECT_EQ(Ask(SomeTokens(3500)), 3244);
}

TEST_F(StoreTest, ARepeatNeedsNoLock) {
  Ask(SomeTokens(1400));
  const StoreFolder::Lock lock = folder().TakeLock();
  EXPECT_REFUSED(folder().TakeLock(0), "another process keeps it locked");
  EXPECT_EQ(Ask(SomeTokens(1400)), 1144);
  EXPECT_THAT(log_, Not(HasSubstr("NOT-SAVED")));
}

TEST_F(StoreTest, AMissingPageFallsBackToAnEarlierAnchor) {
  Ask(SomeTokens(2400));
  for (const auto& file : Files()) {
    if (file.first.string().ends_with("-2048.page")) remove(file.first);
  }
  EXPECT_THAT(Fsck(), HasSubstr("-2048.page, is missing"));
  EXPECT_EQ(Ask(SomeTokens(2400)), 1120);
  EXPECT_THAT(log_, HasSubstr("-2048.page: cannot open"));
  EXPECT_EQ(Fsck(), "");
}

TEST_F(StoreTest, EvictsWhatWasUsedLongestAgoAndKeepsToItsBudget) {
  knobs_.anchors_per_prompt = 1;
  Ask(SomeTokens(1400, 1));
  const int64_t budget = folder().List().bytes() * 5 / 2;
  knobs_.prefix_cache_gb = std::ldexp(budget, -30);
  WriteFile(folder().path() / "notes.txt", "the user's");
  Ask(SomeTokens(1400, 2));
  EXPECT_EQ(Ask(SomeTokens(1400, 1)), 1144);
  Ask(SomeTokens(1400, 3));
  EXPECT_LE(folder().List().bytes(), budget);
  EXPECT_EQ(Fsck(), "");
  EXPECT_EQ(Ask(SomeTokens(1400, 1)), 1144);
  EXPECT_EQ(Ask(SomeTokens(1400, 2)), 0);

  const auto before = Files();
  Ask(SomeTokens(5000, 4));
  EXPECT_THAT(log_, HasSubstr("DSV41_PREFIX_CACHE_GB allows"));
  EXPECT_EQ(Files(), before);
  EXPECT_TRUE(before.contains(folder().path() / "notes.txt"));
}

// Each of two engines has an index, which the other's saves and evictions must reach.
TEST_F(StoreTest, LongLivedEnginesFindInALargeStoreWhatANewOneFinds) {
  knobs_.guard_tokens = 1;
  knobs_.anchors_per_prompt = 1;
  std::array sequences = {Start(), Start()};
  std::vector<Tokens> prompts;
  for (int i = 0; i < 150; ++i) sequences[i % 2].Prompt(prompts.emplace_back(SomeTokens(4, i)));
  for (int i = 0; i < 150; i += 7) EXPECT_EQ(sequences[(i + 1) % 2].Prompt(prompts[i]).reused, 3);

  knobs_.prefix_cache_gb = std::ldexp(folder().List().bytes() / 2, -30);
  Ask(SomeTokens(9, 999));
  EXPECT_LE(folder().List().bytes(), folder().budget_bytes());
  EXPECT_EQ(sequences[0].Prompt(SomeTokens(9, 999)).reused, 8);
  EXPECT_EQ(sequences[0].Prompt(prompts[7]).reused, 3);
  EXPECT_EQ(sequences[0].Prompt(prompts[1]).reused, 0);
  remove_all(folder().path());
  for (const int64_t reused : {0, 3}) EXPECT_EQ(sequences[1].Prompt(prompts[7]).reused, reused);
}

TEST_F(StoreTest, PagesThatTheSequenceHoldsAreNotReadAgainUnlessTheirFilesChange) {
  const Tokens trunk = SomeTokens(2400);
  Sequence sequence = Start();
  const auto reused_of = [&](const Tokens& prompt) {
    const PromptResult result = sequence.Prompt(prompt);
    EXPECT_EQ(result.logits, Cold(prompt).first);
    EXPECT_TRUE(sequence.ReadState() == Cold(prompt).second);
    return result.reused;
  };
  reused_of(trunk);
  EXPECT_EQ(reused_of(Branch(trunk, 1500, 2400, 1)), 1120);
  EXPECT_EQ(reused_of(trunk), 2144);
  sequence.WriteState(Cold(Branch(trunk, 1500, 2400, 1)).second);
  EXPECT_EQ(reused_of(trunk), 2144);

  // Damage that keeps the file's size and time shows whether it is read.
  const SnapshotOwner owner{Fingerprint(*checkpoint_, {}), Revision::k1017};
  const Path page = folder().path() / Chain(owner, trunk).Page(1).FileName();
  std::string content = ContentOf(page);
  const auto written = last_write_time(page);
  content.back() ^= 1;
  WriteFile(page, content);
  last_write_time(page, written);
  EXPECT_EQ(reused_of(trunk), 2144);
  last_write_time(page, written + std::chrono::seconds(1));
  EXPECT_LT(reused_of(trunk), 2048);
}

TEST_F(StoreTest, AWriteThatFailsLosesNothingAndLeavesNothing) {
  checkpoint_ = CheckpointOfShape("small");
  knobs_.anchors_per_prompt = 1;
  Ask(SomeTokens(300));
  const auto before = Files();
  knobs_.prefix_cache_gb = 1.2e-4;  // Room for the new prompt alone.
  rlimit was{};
  getrlimit(RLIMIT_FSIZE, &was);
  // The first page fits, and the anchor after it does not.
  const rlimit full = {static_cast<rlim_t>(EntryBytes(checkpoint_->config(),
                                                      {{}, {}, kPageTokens, EntryKind::kPage})),
                       was.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full);
  Ask(SomeTokens(2303, 1));
  setrlimit(RLIMIT_FSIZE, &was);
  EXPECT_THAT(log_,
              AllOf(HasSubstr("NOT-SAVED anchor=2,047"), HasSubstr("-2047.anchor: cannot write")));
  EXPECT_EQ(Files(), before);
}

TEST_F(StoreTest, TwoProcessesShareASmallOne) {
  knobs_.prefix_cache_gb = 3e-4;
  std::vector<Tokens> prompts;
  for (uint64_t i = 0; i < 6; ++i)
    Cold(prompts.emplace_back(Branch(SomeTokens(1100, i % 2), 1100, 2400, i)));
  const pid_t child = fork();
  Random random(child == 0 ? 1 : 2);
  int64_t reused = 0;
  for (int i = 0; i < 25; ++i) reused += Ask(prompts[random.Below(6)]);
  if (child == 0) _exit(HasFailure() ? 1 : 0);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_GT(reused, 0);
  EXPECT_EQ(Fsck(), "");
  EXPECT_LE(folder().List().bytes(), folder().budget_bytes());
}

// Kills its process at a chosen read of the state. The store reads while it writes, piece by piece.
class DyingBackend final : public BackendWrapper {
 public:
  DyingBackend(std::unique_ptr<Backend> inner, int64_t& reads_left)
      : BackendWrapper(std::move(inner)), reads_left_(reads_left) {}
  void Download(const void* from, std::span<uint8_t> host) override {
    if (--reads_left_ == 0) std::raise(SIGKILL);
    BackendWrapper::Download(from, host);
  }

 private:
  int64_t& reads_left_;
};

// Half of the points are reads, so they surely lie inside a write. The others are moments, so they
// may lie anywhere: between a rename and an eviction, say.
TEST_F(StoreTest, SurvivesAWriterKilledAt200SeededPoints) {
  knobs_.anchor_stride = 101;
  knobs_.guard_tokens = 20;
  knobs_.prefix_cache_gb = 2e-4;
  // More than the budget holds, so the writer always has something to write and to evict.
  std::vector<Tokens> prompts(40);
  for (size_t i = 0; i < prompts.size(); ++i) prompts[i] = Branch(SomeTokens(950), 950, 1300, i);
  Random random(3);
  int64_t drafts = 0;
  for (int point = 0; point < 200; ++point) {
    const int64_t first = random.Below(40);
    int64_t reads_left = point % 2 == 0 ? random.Between(1, 40) : -1;
    const std::chrono::microseconds moment(random.Below(8000));
    const pid_t child = fork();
    if (child == 0) {
      Seams seams;
      seams.backend = [&](std::unique_ptr<Backend> inner) {
        return std::make_unique<DyingBackend>(std::move(inner), reads_left);
      };
      Sequence sequence = Engine(checkpoint_, knobs_, Revision::k1017, seams).NewSequence();
      for (int64_t i = first;; ++i) sequence.Prompt(prompts[i % 40]);
    }
    if (reads_left < 0) {
      std::this_thread::sleep_for(moment);
      kill(child, SIGKILL);
    }
    int status = 0;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, SIGKILL) << point;
    drafts += std::ssize(folder().List().drafts);
    ASSERT_EQ(Fsck(), "") << point;
    Ask(prompts[first]);
  }
  EXPECT_GT(drafts, 10);
  Ask(SomeTokens(500, 9));
  EXPECT_THAT(folder().List().drafts, IsEmpty());
}

TEST_F(StoreTest, AnAnchorCarriesContextRowsButHitsWithOrWithoutThem) {
  const Tokens prompt = SomeTokens(60);
  knobs_.guard_tokens = 3;
  for (const auto& [writer, reader] : {std::pair{"small+draft", "small+draft"},
                                       {"small", "small+draft"},
                                       {"small+draft", "small"}}) {
    knobs_.prefix_cache_dir = scratch_.path() / (std::string(writer) + reader);
    checkpoint_ = CheckpointOfShape(writer);
    Start().Prompt(prompt);
    checkpoint_ = CheckpointOfShape(reader);
    Sequence sequence = Start();
    EXPECT_EQ(sequence.Prompt(prompt).reused, 57);
    const auto [logits, cold] = Cold(prompt);
    const State state = sequence.ReadState();
    EXPECT_TRUE(state == cold);
    // Without stored rows there are those of the three tokens after the anchor.
    const bool lacks_rows = std::string(writer) == "small";
    EXPECT_EQ(state.draft_rows == cold.draft_rows, !lacks_rows);
    EXPECT_EQ(std::ssize(state.draft_rows),
              DraftBytes(checkpoint_->config(), 60, lacks_rows ? 3 : 8));
  }
}

}  // namespace
}  // namespace lockstep
