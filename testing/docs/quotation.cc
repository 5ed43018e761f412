#include "testing/docs/quotation.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "testing/docs/page.h"

namespace tandem::docs {
namespace {

Lines TrimmedLines(const std::string& text) {
  Lines lines = SplitLines(text);
  for (std::string& line : lines) absl::RemoveExtraAsciiWhitespace(&line);
  std::erase(lines, "");
  return lines;
}

// Digits in a name, such as f32, stay.
std::string WithoutNumbers(const std::string& line) {
  std::string result;
  for (const char* at = line.c_str(); *at != '\0';) {
    const bool in_name = !result.empty() && (absl::ascii_isalnum(result.back()) || result.back() == '_');
    if (in_name || !absl::ascii_isdigit(at[*at == '-' ? 1 : 0])) {
      result += *at++;
      continue;
    }
    char* end = nullptr;
    std::strtod(at, &end);
    // A full stop is no part of the number before it.
    at = end[-1] == '.' ? end - 1 : end;
    result += '#';
  }
  return result;
}

}  // namespace

std::optional<std::string> MissingFromFile(const std::string& excerpt, const std::string& file) {
  const Lines wanted = TrimmedLines(excerpt);
  const Lines lines = TrimmedLines(file);
  const auto is_gap = [](const std::string& line) { return line == "// ..." || line == "# ..."; };
  auto from = lines.begin();
  for (auto first = wanted.begin(); (first = std::find_if_not(first, wanted.end(), is_gap)) != wanted.end();) {
    auto last = first;
    do {
      from = std::search(from, lines.end(), first, ++last);
      if (from == lines.end()) return last[-1];
    } while (last != wanted.end() && !is_gap(*last));
    from += last - first;
    first = last;
  }
  return std::nullopt;
}

std::optional<std::string> MissingFromOutput(const std::string& shown, const std::string& output) {
  const Lines lines = TrimmedLines(output);
  auto from = lines.begin();
  for (const std::string& wanted : TrimmedLines(shown)) {
    if (wanted == "...") continue;
    const std::string glob = absl::StrReplaceAll(
        WithoutNumbers(wanted), {{"...", "*"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}, {"\\", "\\\\"}});
    from = std::find_if(from, lines.end(), [&](const std::string& line) {
      return fnmatch(glob.c_str(), WithoutNumbers(line).c_str(), 0) == 0;
    });
    if (from == lines.end()) return wanted;
    ++from;
  }
  return std::nullopt;
}

}  // namespace tandem::docs
