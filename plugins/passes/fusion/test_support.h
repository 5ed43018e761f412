// For the text-IR tests of the fusion passes. The texts are as in testing/support/ir_test.h.
#ifndef PLUGINS_PASSES_FUSION_TEST_SUPPORT_H_
#define PLUGINS_PASSES_FUSION_TEST_SUPPORT_H_

#include <string>

#include "testing/support/ir_test.h"

namespace tandem {

// The ops of the main program after the pass, with spaces between them, and without inputs and outputs.
std::string OpsAfter(const std::string& pass, const std::string& text, int world_size = 1);

// Seeded numbers from -2 to 2 for every input. Half of the bools are true, among them each row's first.
Attrs RandomFeeds(const std::string& text);

// Whether the pass leaves these ops, and on random feeds changes no output by more than `tolerance`, times 1 plus its
// size. With none, the bits must stay.
::testing::AssertionResult FusesInto(const std::string& pass, const std::string& text, const std::string& ops,
                                     double tolerance = 0);

}  // namespace tandem

#endif  // PLUGINS_PASSES_FUSION_TEST_SUPPORT_H_
