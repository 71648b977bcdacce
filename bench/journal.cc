#include "bench/journal.h"

#include <sys/file.h>
#include <unistd.h>

#include <sstream>

#include "base/digest.h"
#include "base/error.h"
#include "base/json.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxJournalBytes = int64_t{1} << 30;

bool Recover(const std::string& line, std::vector<Setting>& settings) {
  try {
    const Json entry = ParseJson(line, "");
    BenchRow& row = settings.at(entry.at("setting")).rows.at(entry.at("row"));
    const Sample sample = SampleOf(entry.at("sample"));
    const bool timed = sample.seconds > 0 && sample.end > sample.start;
    if (!row.may_go_on() || sample.outcome > Outcome::kUnable || sample.outcome < Outcome::kRight ||
        (sample.outcome == Outcome::kRight && !timed))
      return false;
    row.samples.push_back(sample);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

Journal::Journal(const Path& folder, const std::string& identity, std::vector<Setting>& settings)
    : path_(folder /
            fmt::format("sweep-{:.12}.jsonl", Hex(Hasher().Add(BytesOf(identity)).Finish()))),
      file_(std::fopen(path_.c_str(), "ae"), std::fclose) {
  if (!file_) RefuseWithErrno(path_, "write");
  if (flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    Refuse("{}: the same sweep is running in another process", path_.string());
  std::istringstream lines(ReadFile(path_, kMaxJournalBytes));
  int64_t sound_bytes = 0;
  for (std::string line; std::getline(lines, line) && !lines.eof() && Recover(line, settings);
       ++recovered_)
    sound_bytes += std::ssize(line) + 1;
  if (ftruncate(fileno(file_.get()), sound_bytes) != 0) RefuseWithErrno(path_, "write");
}

void Journal::Add(size_t setting, size_t row, const Sample& sample) {
  const std::string line =
      DumpJson({{"setting", setting}, {"row", row}, {"sample", SampleJson(sample)}}) + "\n";
  if (std::fputs(line.c_str(), file_.get()) < 0 || std::fflush(file_.get()) != 0)
    RefuseWithErrno(path_, "write");
}

}  // namespace lockstep
