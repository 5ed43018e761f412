// What `tandem opt --explain` prints.
#ifndef TOOLS_CLI_EXPLANATION_TEXT_H_
#define TOOLS_CLI_EXPLANATION_TEXT_H_

#include <string>

#include "tandem/explain.h"

namespace tandem::cli {

// Lists the launches, then their totals by op, and then the ops that are decomposed.
std::string ExplanationText(const Explanation& explanation);

}  // namespace tandem::cli

#endif  // TOOLS_CLI_EXPLANATION_TEXT_H_
