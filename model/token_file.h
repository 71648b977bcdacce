// Lists of token ids as people save them.
#ifndef LOCKSTEP_MODEL_TOKEN_FILE_H_
#define LOCKSTEP_MODEL_TOKEN_FILE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace lockstep {

inline constexpr int64_t kMaxTokenFileBytes = int64_t{256} << 20;

// Whole numbers between blanks, commas, semicolons or bars, perhaps quoted or in brackets, so JSON
// and CSV both work. `#` starts a comment. Each must be below `vocab`.
std::vector<int32_t> ParseTokens(std::string_view text, const std::string& source, int64_t vocab);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_TOKEN_FILE_H_
