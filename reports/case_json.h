// One case as reports give it.
#ifndef LOCKSTEP_REPORTS_CASE_JSON_H_
#define LOCKSTEP_REPORTS_CASE_JSON_H_

#include "model/json.h"
#include "reports/check_report.h"

namespace lockstep {

Json CaseJson(const CaseResult& c);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_CASE_JSON_H_
