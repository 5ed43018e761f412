#include "testing/harness/fixture.h"

#include "tandem/ops/elementwise.h"

using MyPass = tandem::harness::PassTest;

TEST_F(MyPass, KeepsTheResult) {
  using namespace tandem;
  const Type type{DType::kF32, {4}};
  const harness::Model model{
      [&](const Module& module, const Attrs& arguments) {
        module.main().Output("y", module.main().Input("x", type) * arguments.get<double>("gain") + 1);
      },
      [&](const Module&, const Attrs&, int64_t) { return std::vector{Tensor::FromValues(type, {1, 2, 3, 4})}; }};
  harness::CheckOptions options;
  options.ranks = 2;
  options.arguments = {{"gain", 3.0}};
  options.passes = {"example.fold_scales"};
  Check(model, options);
}
