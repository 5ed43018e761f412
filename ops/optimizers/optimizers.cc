// The ops sgd(w, g), momentum(w, g, buffer, step) and adamw(w, g, mean, square, step), with PyTorch's formulas. Each
// gives the next weight, then its next state. `step` is an i64[] that counts from 1. fused_sgd, fused_momentum and
// fused_adamw do the same for many weights at once: see UpdateLayout.
#include "tandem/optimizers.h"

#include <algorithm>
#include <cmath>

#include "ops/common/broadcast.h"
#include "ops/common/checks.h"
#include "ops/common/tasks.h"
#include "ops/nn/composite.h"
#include "ops/optimizers/analysis.h"
#include "ops/optimizers/update_loops.h"

namespace tandem {
namespace {

Types InferUpdate(Op op) {
  if (UpdateName(op) == "adamw") {
    ReadAdamW(op);
  } else {
    ReadSgd(op);
  }
  const UpdateLayout layout(op);
  Require(layout.weights > 0, "expected at least one weight, with its gradient and state");
  RequireOperands(op, layout.operand_count());
  RequireFloat(op.operand(0).dtype());
  Types types;
  for (int weight = 0; weight < layout.weights; ++weight) {
    const Type type{op.operand(0).dtype(), op.operand(layout.first_operand(weight)).shape()};
    for (int i = layout.first_operand(weight); i < layout.first_operand(weight + 1); ++i) {
      Require(Compatible(op.operand(i).type(), type), "the gradient and the state must be ", type,
              " like the weight, but operand ", i, " is ", op.operand(i).type());
    }
    types.insert(types.end(), 1 + layout.states, type);
  }
  if (layout.states > 0) {
    const Type step = op.operand(op.operand_count() - 1).type();
    Require(step == Type{DType::kI64, {}}, "the step must be i64[], not ", step);
  }
  return types;
}

Values DecomposeFused(Op op) {
  const UpdateLayout layout(op);
  const Values all = op.operands();
  Values results;
  for (int weight = 0; weight < layout.weights; ++weight) {
    Values operands(all.begin() + layout.first_operand(weight), all.begin() + layout.first_operand(weight + 1));
    if (layout.states > 0) operands.push_back(all.back());
    for (const Value next : op.program().Create(UpdateName(op), operands, op.attrs()).results())
      results.push_back(next);
  }
  return results;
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

// A range of the arrays of one weight.
template <class T>
struct Range {
  const T* gradient() const { return launch.operand<T>(first_operand + 1) + begin; }
  Updated<T> updated(int result) const {
    return {launch.operand<T>(first_operand + OperandOf(result)) + begin,
            launch.result<T>(first_result + result) + begin};
  }

  const Launch& launch;
  int first_operand;
  int first_result;
  int64_t begin;
  int64_t size;
};

// `at_step` takes the step, and gives the update of a range. Threads share out the weights as if they were one array.
template <class T, class AtStep>
Kernel InPlace(const KernelSetup& setup, AtStep at_step) {
  const UpdateLayout layout(setup.op());
  std::vector<int64_t> starts = {0};
  for (int weight = 0; weight < layout.weights; ++weight) {
    for (int i = 0; i <= layout.states; ++i) {
      setup.MayOverwrite(layout.first_result(weight) + i, layout.first_operand(weight) + OperandOf(i));
    }
    starts.push_back(starts.back() + setup.op().result(layout.first_result(weight)).type().elements());
  }
  return [=](const Launch& launch) {
    const int64_t step = layout.states == 0 ? 1 : *launch.operand<int64_t>(layout.operand_count() - 1);
    Require(step >= 1, "the step counts from 1, but is ", step);
    const auto update = at_step(step);
    ParallelRanges(launch, starts.back(), kElementsPerTask, [&](int64_t begin, int64_t end, int) {
      auto weight = static_cast<int>(std::ranges::upper_bound(starts, begin) - starts.begin()) - 1;
      for (; begin < end; begin = starts[++weight]) {
        update(Range<T>{launch, layout.first_operand(weight), layout.first_result(weight), begin - starts[weight],
                        std::min(end, starts[weight + 1]) - begin});
      }
    });
  };
}

template <class T>
Kernel PrepareSgd(const KernelSetup& setup) {
  return InPlace<T>(setup, [options = ReadSgd(setup.op())](int64_t) {
    return [&](const Range<T>& range) { UpdateLoops<T>::Sgd(range.size, options, range.gradient(), range.updated(0)); };
  });
}

template <class T>
Kernel PrepareMomentum(const KernelSetup& setup) {
  return InPlace<T>(setup, [options = ReadSgd(setup.op())](int64_t step) {
    return [&options, step](const Range<T>& range) {
      UpdateLoops<T>::Momentum(range.size, options, step, range.gradient(), range.updated(0), range.updated(1));
    };
  });
}

template <class T>
Kernel PrepareAdamW(const KernelSetup& setup) {
  return InPlace<T>(setup, [options = ReadAdamW(setup.op())](int64_t step) {
    const AdamWRates rates{options.lr / (1 - std::pow(options.beta1, step)),
                           1 / std::sqrt(1 - std::pow(options.beta2, step))};
    return [&options, rates](const Range<T>& range) {
      UpdateLoops<T>::AdamW(range.size, options, rates, range.gradient(), range.updated(0), range.updated(1),
                            range.updated(2));
    };
  });
}

void AddOptimizer(Registrar& registrar, const Composite& update) {
  AddComposite(registrar, update);
  const std::string fused = Str("fused_", update.name);
  AddOp(registrar, fused, Str("The op ", update.name, " on many weights at once."), InferUpdate);
  AddDecomposition(registrar, fused, DecomposeFused);
  AddFloatKernels(registrar, fused, update);
}

void AddOptimizers(Registrar& registrar) {
  AddOptimizer(registrar, {"sgd", "A step of gradient descent.", InferUpdate, DecomposeSgd, BroadcastRule,
                           PrepareSgd<float>, PrepareSgd<double>, nullptr, TDM_OP_ELEMENTWISE});
  AddOptimizer(registrar,
               {"momentum", "A step of gradient descent with momentum.", InferUpdate, DecomposeSgd, BroadcastRule,
                PrepareMomentum<float>, PrepareMomentum<double>, nullptr, TDM_OP_ELEMENTWISE});
  AddOptimizer(registrar, {"adamw", "A step of Adam with decoupled weight decay.", InferUpdate, DecomposeAdamW,
                           BroadcastRule, PrepareAdamW<float>, PrepareAdamW<double>, nullptr, TDM_OP_ELEMENTWISE});
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) { tandem::AddOptimizers(registrar); }
