// Ops that cannot be differentiated, each for a reason of its own.
#include "tandem/op_definition.h"
#include "tandem/ops/reduce.h"

TANDEM_PLUGIN(registrar) {
  for (const char* name : {"test.no_gradient", "test.wrong_gradient", "test.endless"}) {
    tandem::AddOp(registrar, name, "For tests.", [](tandem::Op op) { return tandem::Types{op.operand(0).type()}; });
  }
  tandem::AddGradient(registrar, "test.wrong_gradient", [](const tandem::GradientRequest& request) {
    return tandem::Values{tandem::Sum(request.result_gradients[0])};
  });
  tandem::AddDecomposition(registrar, "test.endless",
                           [](tandem::Op op) { return tandem::Build("test.endless", op.operand(0)).results(); });
}
