// Builds the backward ops of a lowering from Tandem's own gradient rules.
#ifndef PLUGINS_IMPORTERS_PADDLE_PULLBACK_H_
#define PLUGINS_IMPORTERS_PADDLE_PULLBACK_H_

#include <functional>
#include <vector>

#include "tandem/ir.h"

namespace tandem::importers::paddle_import {

// Gives the gradient of each wanted input of `forward`, and null for the others, if `dy` is that of its result. The
// forward ops stay in the program, to be swept away if nothing uses them.
//
// This suits a backward op that reads only its forward op's operands. One that reads a saved result must be lowered to
// ops that read it too, or a pass that hands it the wrong one would go unnoticed.
Values Pullback(const Values& inputs, const std::vector<bool>& wanted,
                const std::function<Value(const Values&)>& forward, Value dy);

}  // namespace tandem::importers::paddle_import

#endif  // PLUGINS_IMPORTERS_PADDLE_PULLBACK_H_
