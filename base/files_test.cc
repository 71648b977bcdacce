#include "base/files.h"

#include "base/test_matchers.h"

namespace lockstep {
namespace {

TEST(Files, AnUnfinishedFileLeavesTheOldOneAndNothingElse) {
  const ScratchFolder scratch;
  const Path path = scratch.path() / "file";
  WriteFile(path, "old");
  NewFile(path).Write(BytesOf(std::string("new")));
  EXPECT_EQ(ContentOf(path), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 1);
}

TEST(Files, WritingFollowsALink) {
  const ScratchFolder scratch;
  WriteFile(scratch.path() / "file", "old");
  create_symlink(scratch.path() / "file", scratch.path() / "link");
  WriteFile(scratch.path() / "link", "new");
  EXPECT_EQ(ContentOf(scratch.path() / "file"), "new");
}

TEST(Files, OverwritingLeavesNoTail) {
  const ScratchFolder scratch;
  WriteFile(scratch.path() / "file", "a long text");
  OverwrittenFile(scratch.path() / "file").Write({BytesOf(std::string("short"))});
  EXPECT_EQ(ContentOf(scratch.path() / "file"), "short");
}

TEST(Files, RefusalsNameTheFile) {
  const ScratchFolder scratch;
  const Path path = scratch.path() / "file";
  EXPECT_REFUSED(ReadFile(path, 1), "file: cannot open: No such file");
  EXPECT_REFUSED(WriteFile(path / "below", ""), "below: cannot write");
  EXPECT_REFUSED(WriteFile(scratch.path(), ""), "not a regular file");
  WriteFile(path, std::string((1 << 20) + 1, ' '));
  EXPECT_REFUSED(ReadFile(path, 1 << 20), "file: larger than the limit of 1 MiB");
}

}  // namespace
}  // namespace lockstep
