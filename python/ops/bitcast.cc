// The op python.bitcast reads a vector's bytes as elements of another type, as PyTorch's `view(dtype)` does. Passes use
// that to put tensors of several types in one bucket. Such a program has no float64 form, so a check does without one.
#include <algorithm>

#include "tandem/kernel.h"
#include "tandem/op_definition.h"

namespace tandem {
namespace {

constexpr const char* kName = "python.bitcast";

Types BitcastTypes(Op op) {
  RequireOperands(op, 1);
  const Type from = op.operand(0).type();
  const auto to = op.get<DType>("dtype");
  Require(from.rank() == 1 && IsKnown(from.shape) && from.bytes() % SizeOf(to) == 0, "cannot read ", from,
          " as a vector of ", to);
  return {{to, {from.bytes() / SizeOf(to)}}};
}

Kernel BitcastKernel(const KernelSetup& setup) {
  return [bytes = setup.op().result().type().bytes()](const Launch& launch) {
    std::copy_n(launch.operand<char>(0), bytes, launch.result<char>());
  };
}

void AddBitcast(Registrar& registrar) {
  AddOp(registrar, kName, "Reads a vector's bytes as elements of `dtype`.", BitcastTypes);
  AddKernel(registrar, "cpu", kName, BitcastKernel);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) { tandem::AddBitcast(registrar); }
