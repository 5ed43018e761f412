#include "testing/conformance/ops/run_case.h"

#include <algorithm>

#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"

namespace tandem {

std::vector<Tensor> RunOutputs(const BuiltCase& built, const Executor& executor) {
  executor.Run(built.module.startup());
  const Attrs outputs = executor.Run(built.module.main(), built.feeds);
  std::vector<Tensor> results;
  for (size_t i = 0; i < built.results.size(); ++i) results.push_back(outputs.attr(Str("y", i)).AsTensor());
  return results;
}

Value AsTemporary(Value x) { return Squeeze(Concat({Unsqueeze(x, 0)}, 0), 0); }
Value AsSlice(Value x) { return x.rank() == 0 ? x : Slice(Pad(x, -1, 1, 2, 7), -1, 1, 1 + x.dim(-1)); }
Value AsTransposed(Value x) {
  Shape reversed = AllAxes(x);
  std::ranges::reverse(reversed);
  return Transpose(AsTemporary(Transpose(x, reversed)), reversed);
}

OpCase Relaid(OpCase op_case, Value (*relay)(Value)) {
  op_case.build = [relay, build = op_case.build](CaseGraph graph) {
    for (Value& input : graph.inputs) input = relay(input);
    Values results = build(graph);
    for (Value& result : results) result = AsTemporary(result);
    return results;
  };
  return op_case;
}

}  // namespace tandem
