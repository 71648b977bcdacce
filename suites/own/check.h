// The check of lockstep's own engine, bit for bit against the reference.
#ifndef LOCKSTEP_SUITES_OWN_CHECK_H_
#define LOCKSTEP_SUITES_OWN_CHECK_H_

#include "harness/diagnosis/diagnose.h"
#include "suites/check_options.h"

namespace lockstep {

// Throws an InputError for options that the model cannot meet. With a `diagnoser`, failures are
// located, shrunk and written down. After Ctrl-C it returns a report of what ran.
CheckReport RunCheck(const Model& model, const SubjectMaker& make_subject,
                     const CheckOptions& options, Diagnoser* diagnoser = nullptr);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_OWN_CHECK_H_
