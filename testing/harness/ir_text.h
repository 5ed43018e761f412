// Programs as text for people: whole, in part, as a difference, and round each pass.
#ifndef TESTING_HARNESS_IR_TEXT_H_
#define TESTING_HARNESS_IR_TEXT_H_

#include <functional>
#include <string>
#include <vector>

#include "tandem/compile.h"
#include "testing/harness/options.h"

namespace tandem::harness {

// The module's text, with large tensors left out.
std::string Outline(const Module& module);

// The op's line, marked, and those round it. They are cut to fit a terminal, and lack locations and layouts.
std::string Excerpt(Op op);

struct DiffLine {
  // '-' for a line that only the first text has, '+' for one that only the second has, and otherwise ' '.
  char mark;
  std::string text;
};

// Every line of both texts. It aligns the lines that are unique, as nearly all of a program's are.
std::vector<DiffLine> DiffLines(const std::string& before, const std::string& after);

// Adds to the observers of `options` one that hands what `printing` asks for to `print`.
void PrintPasses(const PassPrinting& printing, const std::function<void(const std::string&)>& print,
                 CompileOptions& options);

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_IR_TEXT_H_
