// From the passes that a user lists to those that run, in their order.
#ifndef CORE_COMPILER_PASS_LIST_H_
#define CORE_COMPILER_PASS_LIST_H_

#include <string>
#include <utility>
#include <vector>

#include "core/compiler/stages.h"

namespace tandem::core {

struct ListedPass {
  // With its options, as it was given.
  std::string spec;
  std::string name;
  const TdmPass* pass;
  int stage;
  // Among the `passes` of the options, or -1.
  int index;
  Attrs options;

  // Passes run by this first, and only then as they are listed.
  std::pair<int, int> slot() const { return {stage, pass->order}; }
};

struct PassList {
  // In the order in which they run.
  std::vector<ListedPass> passes;
  std::vector<Attrs> notices;

  Attrs ToAttrs() const;
};

// tandem/compile.h describes the options and what these give.
PassList SolvePasses(const Attrs& options, const Stages& stages);
std::vector<std::string> RecommendPasses(const Attrs& options, const Stages& stages);

// By name.
std::vector<ListedPass> RequiredPasses(const Stages& stages);

// TdmPassRun's `target`.
Attr DescribeTarget(const Attrs& options);

}  // namespace tandem::core

#endif  // CORE_COMPILER_PASS_LIST_H_
