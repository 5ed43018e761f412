// The zoo's programs are too tidy for some clean-up passes. This base pass gives each product's first operand two
// negations, and a third that nothing uses.
#include "tandem/guards.h"
#include "tandem/pass.h"

namespace tandem {
namespace {

Value Negated(Value x) {
  const Value negated = x.program().Create("neg", {x}).result();
  for (const auto& [name, value] : x.attrs()) negated.set(name.c_str(), value);
  return negated;
}

void Clutter(const PassRun& run) {
  for (const Op op : run.module().main().ops()) {
    if (!op.is("matmul")) continue;
    const InsertBefore cursor(op);
    op.set_operand(0, Negated(Negated(op.operand(0))));
    Negated(op.operand(0));
  }
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "test.clutter", .summary = "Adds needless ops.", .stage = "partition", .order = 1},
                  tandem::Clutter);
}
