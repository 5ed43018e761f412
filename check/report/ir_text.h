// Programs as text for people: whole, in part, as a difference, and round each pass.
#ifndef CHECK_REPORT_IR_TEXT_H_
#define CHECK_REPORT_IR_TEXT_H_

#include <functional>
#include <string>
#include <vector>

#include "tandem/check.h"
#include "tandem/compile.h"

namespace tandem::harness {

// Gives a copy in which the contents of large tensors are left out.
Module WithoutBulk(const Module& module);
// Gives the module's text, with large tensors left out.
std::string Outline(const Module& module);

// Gives the op's line, marked, and those round it. They are cut to fit a terminal, and lack locations and layouts.
std::string Excerpt(Op op);

// The source line that the op comes from, or "".
std::string LocationOf(Op op);

struct DiffLine {
  // '-' for a line that only the first text has, '+' for one that only the second has, and otherwise ' '.
  char mark;
  std::string text;
};

// Gives every line of both texts. It aligns the lines that are unique, as nearly all of a program's are.
std::vector<DiffLine> DiffLines(const std::string& before, const std::string& after);

// Adds to the observers of `options` one that hands what `printing` asks for to `print`.
void PrintPasses(const PassPrinting& printing, const std::function<void(const std::string&)>& print,
                 CompileOptions& options);

}  // namespace tandem::harness

#endif  // CHECK_REPORT_IR_TEXT_H_
