// A check's result, for people and for programs.
#ifndef CHECK_REPORT_VERDICT_TEXT_H_
#define CHECK_REPORT_VERDICT_TEXT_H_

#include <string>

#include "tandem/check.h"

namespace tandem::harness {

// Gives lines that fit one screen.
std::string VerdictText(const CheckResult& result);

// Gives the fields of --json, as docs/verdicts.md lists them.
Attrs VerdictFields(const CheckResult& result);

inline std::string FirstLine(const std::string& text) { return text.substr(0, text.find('\n')); }
// Such as "2.896 MiB".
std::string BytesText(int64_t bytes);
// Quotes the word, if a shell needs that.
std::string ShellWord(const std::string& word);
std::string ReplayCommand(const std::string& folder);
// Such as "shrunk from 37 ops to 2, on 2 ranks".
std::string Shrinkage(const Reproduction& reproduction);

}  // namespace tandem::harness

#endif  // CHECK_REPORT_VERDICT_TEXT_H_
