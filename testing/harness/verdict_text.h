// A check's result, for people and for programs.
#ifndef TESTING_HARNESS_VERDICT_TEXT_H_
#define TESTING_HARNESS_VERDICT_TEXT_H_

#include <string>

#include "testing/harness/results.h"

namespace tandem::harness {

// Lines that fit one screen.
std::string VerdictText(const CheckResult& result);

// As docs/verdicts.md lists them.
Attrs VerdictFields(const CheckResult& result);

// "2.896 MiB".
std::string BytesText(int64_t bytes);
// Quoted, if a shell needs that.
std::string ShellWord(const std::string& word);
// For a shell.
std::string ReplayCommand(const std::string& folder);
// "shrunk from 37 ops to 2, on 2 ranks".
std::string Shrinkage(const Reproduction& reproduction);

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_VERDICT_TEXT_H_
