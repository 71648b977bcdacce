// Numbers as people read and type them.
#ifndef LOCKSTEP_REPORTS_UNITS_H_
#define LOCKSTEP_REPORTS_UNITS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// "4096", "4k" or "1m", where k is 1,024. `what` names the number in an error.
int64_t ParseCount(std::string_view text, std::string_view what);
// The shortest text that ParseCount() reads back.
std::string ShortCount(int64_t count);

// "1,048,576".
std::string WithCommas(int64_t count);
// "1.25 MiB".
std::string ByteSize(int64_t bytes);

// Left-aligned columns, two spaces apart, a line for each row.
std::string Columns(const std::vector<std::vector<std::string>>& rows);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_UNITS_H_
