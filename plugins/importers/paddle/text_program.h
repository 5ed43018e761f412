// Lets tests write Paddle's programs without Paddle, one op a line:
//
//   w = parameter name="w" : f32[3]
//   sum = add f32[2,3] w : f32[2,3]
//   mean sum [0] keepdim=false : f32[3]
//
// An operand is the name of an earlier result, or `_` if it is left out. A type stands for a new feed, which is called
// x0, x1 and so on. A number or a list of integers stands for a constant, and (a;b) for a vector. Among the results'
// types, `-` is one that is not computed, and a leading `!` marks a persistable one, or a parameter that is not
// trained. The tensors that the last op gives become the outputs y0, y1 and so on.
#ifndef PLUGINS_IMPORTERS_PADDLE_TEXT_PROGRAM_H_
#define PLUGINS_IMPORTERS_PADDLE_TEXT_PROGRAM_H_

#include <string>
#include <vector>

#include "tandem/tensor.h"

namespace tandem::importers::paddle_import {

// Gives the JSON that Paddle would save. A line that starts with "{" is the value of the key "tandem". Any text is
// taken, and nonsense gives a file that is nonsense too.
std::string ProgramJson(const std::string& text);

// Gives the .pdiparams file of tensors of f32, i64 or bool, whose dimensions are below 128.
std::string WeightBytes(const std::vector<Tensor>& tensors);

}  // namespace tandem::importers::paddle_import

#endif  // PLUGINS_IMPORTERS_PADDLE_TEXT_PROGRAM_H_
