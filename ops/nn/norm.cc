// layer_norm and rms_norm, and their gradients, which work out each row's statistics again instead of keeping them.
#include "ops/nn/layers.h"

namespace tandem {
namespace {

// Checks x and the gain, and gives the gain's type.
Type InferGain(Op op) {
  const Value x = op.operand(0);
  RequireFloat(x.dtype());
  RowShape(x);
  Require(Epsilon(op) >= 0, "'epsilon' must not be negative, but is ", Epsilon(op));
  RequireType("the gain", op.operand(1), {x.dtype(), {x.dim(-1)}});
  return {x.dtype(), {std::max(x.dim(-1), op.operand(1).dim(0))}};
}

Value RowMean(Value x) { return Mean(x, {x.rank() - 1}, true); }

struct Standardized {
  Value unit;
  Value scale;
};

Standardized Standardize(Op op, Value x) {
  const Value deviation = IsCentered(op) ? x - RowMean(x) : x;
  const Value scale = Rsqrt(RowMean(deviation * deviation) + Epsilon(op));
  return {deviation * scale, scale};
}

Types InferNorm(Op op) {
  RequireOperands(op, IsCentered(op) ? 3 : 2);
  const Type gain = InferGain(op);
  if (IsCentered(op)) RequireType("the bias", op.operand(2), gain);
  return {op.operand(0).type()};
}

Values DecomposeNorm(Op op, const Values& operands) {
  const Value scaled = Standardize(op, operands[0]).unit * operands[1];
  return {IsCentered(op) ? scaled + operands[2] : scaled};
}

Values DifferentiateNorm(const GradientRequest& request) {
  const Op op = request.op;
  const Attrs attrs{{"epsilon", Epsilon(op)}};
  return Build(Str(op.name(), "_grad"), op.operand(0), {op.operand(1), request.result_gradients[0]}, attrs).results();
}

ShardingRule DescribeNorm(Op op) {
  ShardingRule rule;
  const auto x = AddRowFactors(rule, op.operand(0), FactorKind::kWhole);
  rule.operands.assign(op.operand_count(), {x.back()});
  rule.operands[0] = x;
  rule.results = {x};
  return rule;
}

template <class T>
Kernel PrepareNorm(const KernelSetup& setup) {
  const Rows rows(setup.op().operand(0));
  const bool centered = IsCentered(setup.op());
  const double epsilon = Epsilon(setup.op());
  setup.MayOverwrite(0, 0);
  return [=, loops = &RowLoops<T>::Get()](const Launch& launch) {
    const T* bias = centered ? launch.operand<T>(2) : nullptr;
    rows.ForEach(launch, [&](int64_t, int64_t at) {
      loops->normalize(rows.length, launch.operand<T>(0) + at, launch.operand<T>(1), bias, epsilon,
                       launch.result<T>() + at);
    });
  };
}

Types InferNormGrad(Op op) {
  RequireOperands(op, 3);
  Types types(IsCentered(op) ? 3 : 2, InferGain(op));
  types[0] = op.operand(0).type();
  RequireType("the result's gradient", op.operand(2), types[0]);
  return types;
}

Values DecomposeNormGrad(Op op, const Values& operands) {
  const auto [unit, scale] = Standardize(op, operands[0]);
  const Value dy = operands[2];
  const Value dunit = dy * operands[1];
  const Value across = dunit - unit * RowMean(dunit * unit);
  Shape row_axes = AllAxes(dy);
  row_axes.pop_back();
  const Value dgain = Sum(dy * unit, row_axes);
  if (!IsCentered(op)) return {across * scale, dgain};
  return {(across - RowMean(dunit)) * scale, dgain, Sum(dy, row_axes)};
}

ShardingRule DescribeNormGrad(Op op) {
  ShardingRule rule;
  const auto x = AddRowFactors(rule, op.operand(0), FactorKind::kWhole, FactorKind::kReduction);
  rule.operands = {x, {x.back()}, x};
  rule.results.assign(op.result_count(), {x.back()});
  rule.results[0] = x;
  return rule;
}

// Each task sums its rows' part of the gain's and the bias's gradients in the workspace. The parts are added in order.
template <class T>
Kernel PrepareNormGrad(const KernelSetup& setup) {
  const Rows rows(setup.op().operand(0));
  const int64_t n = rows.length;
  const bool centered = IsCentered(setup.op());
  const double epsilon = Epsilon(setup.op());
  const int64_t rows_per_task = std::max<int64_t>(ItemsPerTask(n), 32);
  const int64_t tasks = DivideRoundingUp(rows.count, rows_per_task);
  setup.set_workspace_bytes(tasks * 2 * n * sizeof(T));
  setup.MayOverwrite(0, 2);
  return [=, loops = &RowLoops<T>::Get()](const Launch& launch) {
    T* parts = launch.workspace<T>();
    ParallelRanges(launch, rows.count, rows_per_task, [&](int64_t begin, int64_t end, int) {
      T* part = parts + begin / rows_per_task * 2 * n;
      std::fill_n(part, 2 * n, T{0});
      for (int64_t at = begin * n; at < end * n; at += n) {
        loops->normalize_grad(n, launch.operand<T>(0) + at, launch.operand<T>(1), launch.operand<T>(2) + at, epsilon,
                              launch.result<T>(0) + at, part, centered ? part + n : nullptr);
      }
    });
    for (int which = 0; which < (centered ? 2 : 1); ++which) {
      T* sum = launch.result<T>(1 + which);
      std::fill_n(sum, n, T{0});
      for (int64_t task = 0; task < tasks; ++task) loops->accumulate(n, parts + (task * 2 + which) * n, sum);
    }
  };
}

void AddNorm(Registrar& registrar, const std::string& name, const char* summary) {
  AddComposite(registrar, {name.c_str(), summary, InferNorm, DecomposeNorm, DescribeNorm, PrepareNorm<float>,
                           PrepareNorm<double>, DifferentiateNorm});
  AddComposite(registrar, {(name + "_grad").c_str(), Str("The gradients of ", name, ".").c_str(), InferNormGrad,
                           DecomposeNormGrad, DescribeNormGrad, PrepareNormGrad<float>, PrepareNormGrad<double>});
}

}  // namespace

void AddNormOps(Registrar& registrar) {
  AddNorm(registrar, "layer_norm", "Gives each row a mean of 0 and a variance of 1, then a gain and a bias.");
  AddNorm(registrar, "rms_norm", "Gives each row a mean square of 1, then a gain.");
}

}  // namespace tandem
