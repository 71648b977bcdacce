// What all tests share: matchers, and one for refusals.
#ifndef LOCKSTEP_BASE_TEST_MATCHERS_H_
#define LOCKSTEP_BASE_TEST_MATCHERS_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "base/error.h"
#include "base/files.h"

namespace lockstep {

// The message of the InputError that `action` throws.
template <typename Action>
std::string RefusalOf(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(nothing was refused)";
}

inline std::string ContentOf(const Path& path) { return ReadFile(path, 1 << 30); }

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

}  // namespace lockstep

#define EXPECT_REFUSED(statement, cause) \
  EXPECT_THAT(::lockstep::RefusalOf([&] { statement; }), ::testing::HasSubstr(cause))

#endif  // LOCKSTEP_BASE_TEST_MATCHERS_H_
