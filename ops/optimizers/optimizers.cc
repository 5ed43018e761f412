// The ops sgd(w, g), momentum(w, g, buffer, step) and adamw(w, g, mean, square, step), with PyTorch's formulas. Each
// gives the next weight, then its next state. `step` is an i64[] that counts from 1.
#include "tandem/optimizers.h"

#include "ops/common/broadcast.h"
#include "ops/common/checks.h"
#include "ops/common/tasks.h"
#include "ops/nn/composite.h"
#include "ops/optimizers/analysis.h"
#include "ops/optimizers/update_loops.h"

namespace tandem {
namespace {

Types InferUpdate(Op op, int state_count) {
  RequireOperands(op, state_count == 0 ? 2 : 3 + state_count);
  const Type weight = op.operand(0).type();
  RequireFloat(weight.dtype);
  for (int i = 1; i < 2 + state_count; ++i) {
    Require(Compatible(op.operand(i).type(), weight), "the gradient and the state must be ", weight,
            " like the weight, but operand ", i, " is ", op.operand(i).type());
  }
  if (state_count > 0) {
    const Type step = op.operand(2 + state_count).type();
    Require(step == Type{DType::kI64, {}}, "the step must be i64[], not ", step);
  }
  return Types(1 + state_count, weight);
}

Types InferSgd(Op op) {
  ReadSgd(op);
  return InferUpdate(op, op.is("sgd") ? 0 : 1);
}

Types InferAdamW(Op op) {
  ReadAdamW(op);
  return InferUpdate(op, 2);
}

Values DecomposeSgd(Op op, const Values& operands) {
  const SgdOptions options = ReadSgd(op);
  const Value w = operands[0];
  const Value g = operands[1] + w * options.weight_decay;
  if (op.is("sgd")) return {w - g * options.lr};
  const Value is_first = Equal(operands[3], Scalar(operands[3], 1));
  const Value carried = operands[2] * options.momentum;
  const Value velocity = Select(is_first, g, carried + g * (1 - options.dampening));
  const Value direction = options.nesterov ? g + velocity * options.momentum : velocity;
  return {w - direction * options.lr, velocity};
}

Values DecomposeAdamW(Op op, const Values& operands) {
  const AdamWOptions options = ReadAdamW(op);
  const Value g = operands[1];
  const Value step = Cast(operands[4], DType::kF64);
  const auto unbiased = [&](Value x, double beta) {
    return x / CastIfNeeded(1 - Pow(Scalar(step, beta), step), x.dtype());
  };
  const Value mean = operands[2] + (g - operands[2]) * (1 - options.beta1);
  const Value faded = operands[3] * options.beta2;
  const Value square = faded + g * g * (1 - options.beta2);
  const Value spread = Sqrt(unbiased(square, options.beta2)) + options.eps;
  const Value change = unbiased(mean, options.beta1) / spread * options.lr;
  return {operands[0] * (1 - options.lr * options.weight_decay) - change, mean, square};
}

// A range of a launch's arrays.
template <class T>
struct Range {
  const T* gradient() const { return launch.operand<T>(1) + begin; }
  Updated<T> updated(int result) const {
    return {launch.operand<T>(OperandOf(result)) + begin, launch.result<T>(result) + begin};
  }

  const Launch& launch;
  int64_t begin;
  int64_t size;
  int64_t step;
};

template <class T, class Update>
Kernel InPlace(const KernelSetup& setup, Update update) {
  const Op op = setup.op();
  for (int result = 0; result < op.result_count(); ++result) setup.MayOverwrite(result, OperandOf(result));
  const int step_operand = op.result_count() > 1 ? op.operand_count() - 1 : -1;
  return [=, count = op.result().type().elements()](const Launch& launch) {
    const int64_t step = step_operand < 0 ? 1 : *launch.operand<int64_t>(step_operand);
    Require(step >= 1, "the step counts from 1, but is ", step);
    ParallelRanges(launch, count, kElementsPerTask,
                   [&](int64_t begin, int64_t end, int) { update(Range<T>{launch, begin, end - begin, step}); });
  };
}

template <class T>
Kernel PrepareSgd(const KernelSetup& setup) {
  return InPlace<T>(setup, [options = ReadSgd(setup.op())](const Range<T>& range) {
    UpdateLoops<T>::Sgd(range.size, options, range.gradient(), range.updated(0));
  });
}

template <class T>
Kernel PrepareMomentum(const KernelSetup& setup) {
  return InPlace<T>(setup, [options = ReadSgd(setup.op())](const Range<T>& range) {
    UpdateLoops<T>::Momentum(range.size, options, range.step, range.gradient(), range.updated(0), range.updated(1));
  });
}

template <class T>
Kernel PrepareAdamW(const KernelSetup& setup) {
  return InPlace<T>(setup, [options = ReadAdamW(setup.op())](const Range<T>& range) {
    UpdateLoops<T>::AdamW(range.size, options, range.step, range.gradient(), range.updated(0), range.updated(1),
                          range.updated(2));
  });
}

void AddOptimizers(Registrar& registrar) {
  AddComposite(registrar, {"sgd", "A step of gradient descent.", InferSgd, DecomposeSgd, BroadcastRule,
                           PrepareSgd<float>, PrepareSgd<double>, nullptr, TDM_OP_ELEMENTWISE});
  AddComposite(registrar,
               {"momentum", "A step of gradient descent with momentum.", InferSgd, DecomposeSgd, BroadcastRule,
                PrepareMomentum<float>, PrepareMomentum<double>, nullptr, TDM_OP_ELEMENTWISE});
  AddComposite(registrar, {"adamw", "A step of Adam with decoupled weight decay.", InferAdamW, DecomposeAdamW,
                           BroadcastRule, PrepareAdamW<float>, PrepareAdamW<double>, nullptr, TDM_OP_ELEMENTWISE});
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) { tandem::AddOptimizers(registrar); }
