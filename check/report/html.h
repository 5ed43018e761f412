// Pieces of markup.
#ifndef CHECK_REPORT_HTML_H_
#define CHECK_REPORT_HTML_H_

#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "io/utf8.h"

namespace tandem::harness::report {

// Every name from a model, a pass or a command line goes through this.
inline std::string Escape(std::string_view text) {
  return absl::StrReplaceAll(io::ToUtf8(text),
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

inline std::string Number(double value) { return absl::StrFormat("%.3g", value); }

inline std::string Duration(double seconds) {
  if (seconds >= 1 || seconds == 0) return Number(seconds) + " s";
  return seconds >= 1e-3 ? Number(seconds * 1e3) + " ms" : Number(seconds * 1e6) + " µs";
}

}  // namespace tandem::harness::report

#endif  // CHECK_REPORT_HTML_H_
