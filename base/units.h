// Numbers and words as people read and type them.
#ifndef LOCKSTEP_BASE_UNITS_H_
#define LOCKSTEP_BASE_UNITS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// "4096", "4k" or "1m", where k is 1,024.
std::optional<int64_t> ReadCount(std::string_view text);
// Likewise, of 1 or more. `what` names the number in an error.
int64_t ParseCount(std::string_view text, std::string_view what);
// "512M", "1.5GiB" or a number of bytes, in powers of 1,024.
int64_t ParseBytes(std::string_view text, std::string_view what);
// The shortest text that ParseCount() reads back.
std::string ShortCount(int64_t count);

// "1,048,576".
std::string WithCommas(int64_t count);
// "1 row" or "1,024 rows".
std::string WithNoun(int64_t count, std::string_view noun);
// "1.25 MiB".
std::string ByteSize(int64_t bytes);

// "1.250MiB": one word, always in this unit, for a log line that programs read.
std::string LogSize(int64_t bytes);

// How many characters must be added, dropped or replaced to make one text of the other.
size_t EditDistance(std::string_view a, std::string_view b);
// Of ASCII letters only.
std::string Lowercase(std::string text);

// The text as one word of a shell command, quoted if need be.
std::string ShellWord(std::string_view text);

// Left-aligned columns, two spaces apart, a line for each row.
std::string Columns(const std::vector<std::vector<std::string>>& rows);

}  // namespace lockstep

#endif  // LOCKSTEP_BASE_UNITS_H_
