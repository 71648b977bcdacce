// Finds the token ids in a table, or in what Python prints.
#ifndef LOCKSTEP_MODEL_TOKEN_LAYOUTS_H_
#define LOCKSTEP_MODEL_TOKEN_LAYOUTS_H_

#include <string>
#include <string_view>

namespace lockstep {

// The text with blanks in place of all that is not its ids, such as a header, other columns or
// "tensor(". Lines stay where they are. Throws an InputError if the text can be read in two ways.
std::string OnlyTokenIds(std::string_view text, const std::string& source);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_TOKEN_LAYOUTS_H_
