// The first stage: fitting a program to the feeds and fetches of a run.
#ifndef CORE_COMPILER_SPECIALISE_H_
#define CORE_COMPILER_SPECIALISE_H_

#include <string>
#include <vector>

#include "core/ir/module.h"

namespace tandem::core {

// Makes these the program's only outputs. A name is an output's or else a value's; after a % it is a value's.
void SetFetches(Program& program, const std::vector<std::string>& fetches);

// Settles the inputs' unknown dimensions from `feed_shapes`, and checks the others. An input that is a shard also
// accepts its whole shape. An input that stays unknown is erased with its users, or is an error if an effect needs it.
void BindFeedShapes(Program& program, const Attrs& feed_shapes);

}  // namespace tandem::core

#endif  // CORE_COMPILER_SPECIALISE_H_
