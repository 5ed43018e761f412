// Registering an op that has a decomposition, and a kernel for f32 and f64.
#ifndef OPS_NN_COMPOSITE_H_
#define OPS_NN_COMPOSITE_H_

#include <algorithm>

#include "tandem/kernel.h"
#include "tandem/op_definition.h"
#include "tandem/ops/elementwise.h"
#include "tandem/sharding_rule.h"

namespace tandem {

inline bool Has16Bits(Value x) { return IsFloat(x.dtype()) && SizeOf(x.dtype()) == 2; }
// Casts f16 and bf16 to f32.
inline Value Widen(Value x) { return Has16Bits(x) ? Cast(x, DType::kF32) : x; }
inline Value CastIfNeeded(Value x, DType dtype) { return x.dtype() == dtype ? x : Cast(x, dtype); }

struct Composite {
  const char* name;
  const char* summary;
  Types (*infer)(Op);
  // Gets the operands widened, and its results are rounded back, so 16-bit types are rounded only once.
  Values (*decompose)(Op, const Values& operands);
  ShardingRule (*describe)(Op);
  Kernel (*prepare_f32)(const KernelSetup&);
  Kernel (*prepare_f64)(const KernelSetup&);
  // Without one, the decomposition is differentiated.
  Values (*differentiate)(const GradientRequest&) = nullptr;
  uint32_t op_flags = 0;
  uint32_t kernel_flags = 0;
};

// Makes the composite's kernels those of the op `name`.
inline void AddFloatKernels(Registrar& registrar, const std::string& name, const Composite& composite) {
  const auto prepare = [f32 = composite.prepare_f32, f64 = composite.prepare_f64](const KernelSetup& setup) {
    const DType dtype = setup.op().result().dtype();
    if (std::ranges::any_of(setup.op().operands(), Has16Bits) || Has16Bits(setup.op().result())) {
      return Kernel(setup.Decline("the CPU's kernel takes no 16-bit floats"));
    }
    return dtype == DType::kF32 ? f32(setup) : dtype == DType::kF64 ? f64(setup) : nullptr;
  };
  AddKernel(registrar, "cpu", name, prepare, composite.kernel_flags);
}

inline void AddComposite(Registrar& registrar, const Composite& composite) {
  AddOp(registrar, composite.name, composite.summary, composite.infer, composite.op_flags);
  AddShardingRule(registrar, composite.name, composite.describe);
  if (composite.differentiate != nullptr) AddGradient(registrar, composite.name, composite.differentiate);
  if (composite.decompose != nullptr) {
    AddDecomposition(registrar, composite.name, [decompose = composite.decompose](Op op) {
      Values operands = op.operands();
      for (Value& operand : operands) operand = Widen(operand);
      Values results = decompose(op, operands);
      for (int i = 0; i < op.result_count(); ++i) results[i] = CastIfNeeded(results[i], op.result(i).dtype());
      return results;
    });
  }
  AddFloatKernels(registrar, composite.name, composite);
}

}  // namespace tandem

#endif  // OPS_NN_COMPOSITE_H_
