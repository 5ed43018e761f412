// Compiles every rank and matches their communication, running nothing.
#ifndef TESTING_STATIC_CHECK_STATIC_CHECK_H_
#define TESTING_STATIC_CHECK_STATIC_CHECK_H_

#include <functional>
#include <optional>
#include <set>

#include "testing/static_check/recording.h"

namespace tandem::static_check {

// The functions are called in forked children, as the passes are, so that these may crash or hang.
struct Request {
  int world_size = 1;
  // Whether every rank starts from one module that has yet to be partitioned. Then ranks share what work they can.
  bool is_global = false;
  std::function<Module(int rank)> module;
  // The rank, the world size, the last stage and the observers are filled in.
  std::function<CompileOptions(int rank, const Module& module)> options;
  // Seconds that one pass may take; 0 for no limit.
  double timeout = 300;
  // Whether what the passes print is shown.
  bool show_output = false;
};

struct Result {
  // A failure to compile is a fault too. If a fault has no pass, it is there without CompileOptions::passes.
  Findings findings;
  // The positions in CompileOptions::passes of those that changed something on some rank.
  std::set<int> changing_passes;
};

// The calling process must have no other thread that uses the core.
Result CheckCommunication(const Request& request);

}  // namespace tandem::static_check

#endif  // TESTING_STATIC_CHECK_STATIC_CHECK_H_
