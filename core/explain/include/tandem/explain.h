// Listing what a step would launch on a device. The device need not be present, and nothing runs.
#ifndef TANDEM_EXPLAIN_H_
#define TANDEM_EXPLAIN_H_

#include <string>
#include <vector>

#include "tandem/compile.h"

namespace tandem {

// In C, a dictionary of `launches` and `decomposed`, which are lists of dictionaries with the fields below. A launch's
// `op` is then its position in the planned module's main program.
struct Explanation {
  struct Launch {
    Op op;
    // Whether it copies an operand of the op, in place of running the op's kernel.
    bool is_copy;
    // Of the op's operands and results, each counted once, or of the copy.
    int64_t bytes;
    // What the kernel says of how it runs the op, if anything.
    std::string remark;
  };
  struct Decomposed {
    // As messages name it.
    std::string op;
    std::string reason;
  };

  Module planned;
  // In the order of their issue. An op that is only a view of its operand has none.
  std::vector<Launch> launches = {};
  // The ops that no kernel accepts, so that their decompositions run.
  std::vector<Decomposed> decomposed = {};
};

// Compiles a copy of `module` through every stage, and plans its main program for `options.device`.
inline Explanation Explain(const Module& module, const CompileOptions& options) {
  Require(Api().size >= TDM_END_OF(TdmApi, module_explain), "this Tandem cannot explain a step; upgrade it");
  TdmModule* planned = nullptr;
  TdmAttr written{};
  ThrowIfError(Api().module_explain(module.c(), internal::ToAttr(options).c(), &planned, &written));
  Explanation explanation{Module::Adopt(planned)};
  const Attrs lists = Attr::Adopt(written).AsDict();
  const std::vector<Op> ops = explanation.planned.main().ops();
  for (const Attrs& each : lists.get<std::vector<Attrs>>("launches")) {
    explanation.launches.push_back({ops.at(each.get<int64_t>("op")), each.get<bool>("is_copy"),
                                    each.get<int64_t>("bytes"), each.get<std::string>("remark")});
  }
  for (const Attrs& each : lists.get<std::vector<Attrs>>("decomposed")) {
    explanation.decomposed.push_back({each.get<std::string>("op"), each.get<std::string>("reason")});
  }
  return explanation;
}

}  // namespace tandem

#endif  // TANDEM_EXPLAIN_H_
