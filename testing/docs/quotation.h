// Whether a page quotes a file, or a command's output, truly. Each function gives the first line of the quotation that
// it cannot find, or nothing.
#ifndef TESTING_DOCS_QUOTATION_H_
#define TESTING_DOCS_QUOTATION_H_

#include <optional>
#include <string>

namespace tandem::docs {

// The lines must follow each other in the file, except that "// ..." or "# ..." stands for any lines. Indentation and
// empty lines do not count.
std::optional<std::string> MissingFromFile(const std::string& excerpt, const std::string& file);

// The lines must be in the output in this order. A number stands for any number, a run of blanks for any other, and
// "..." for any part of a line.
std::optional<std::string> MissingFromOutput(const std::string& shown, const std::string& output);

}  // namespace tandem::docs

#endif  // TESTING_DOCS_QUOTATION_H_
