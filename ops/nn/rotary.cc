// Rotary positions. The gradient is the same op with `inverse`, which turns the other way.
#include <cmath>

#include "ops/nn/layers.h"

namespace tandem {
namespace {

// [sequence, head_dim / 2], in double because late positions turn by thousands of radians.
std::vector<double> Angles(Op op) {
  const Shape shape = op.operand(0).shape();
  const int64_t first = FirstPosition(op);
  const int64_t pairs = shape[3] / 2;
  std::vector<double> angles(shape[1] * pairs);
  for (int64_t i = 0; i < pairs; ++i) {
    const double frequency = Frequency(op, i);
    for (int64_t position = 0; position < shape[1]; ++position) {
      angles[position * pairs + i] = static_cast<double>(first + position) * frequency;
    }
  }
  return angles;
}

Types InferRotary(Op op) {
  RequireOperands(op, 1);
  const Type x = op.operand(0).type();
  RequireFloat(x.dtype);
  Require(x.rank() == 4 && (x.shape[3] == kUnknownDim || x.shape[3] % 2 == 0),
          "expected [batch, sequence, heads, head_dim] with an even head_dim, but got ", x);
  Require(Base(op) > 0, "'base' must be positive, not ", Base(op));
  IsInverse(op);
  return {x};
}

Values DecomposeRotary(Op op, const Values& operands) {
  const Value x = operands[0];
  const int64_t pairs = x.dim(3) / 2;
  const Value angles = op.program().Constant(Tensor::Of<double>({x.dim(1), 1, pairs}, Angles(op)));
  const Value cos = CastIfNeeded(Cos(angles), x.dtype());
  const Value sin = CastIfNeeded(Sin(angles), x.dtype());
  const Values halves = Split(x, 3, {pairs, pairs});
  return {Concat({halves[0] * cos - halves[1] * sin, halves[1] * cos + halves[0] * sin}, 3)};
}

Values DifferentiateRotary(const GradientRequest& request) {
  const Op op = request.op;
  const Attrs attrs{{"base", Base(op)},
                    {"inverse", !IsInverse(op)},
                    {"global_shape", op.attr("global_shape")},
                    {"offsets", op.attr("offsets")}};
  return Build("rotary", request.result_gradients[0], {}, attrs).results();
}

ShardingRule DescribeRotary(Op op) {
  ShardingRule rule;
  rule.operands = rule.results = {AddRowFactors(rule, op.operand(0), FactorKind::kWhole)};
  rule.linear = {{0}};
  rule.positional = true;
  return rule;
}

template <class T>
Kernel PrepareRotary(const KernelSetup& setup) {
  const Value x = setup.op().operand(0);
  std::vector<T> cos;
  std::vector<T> sin;
  for (const double angle : Angles(setup.op())) {
    cos.push_back(static_cast<T>(std::cos(angle)));
    sin.push_back(static_cast<T>(std::sin(angle)));
  }
  setup.MayOverwrite(0, 0);
  return [rows = Rows(x), sequence = x.dim(1), heads = x.dim(2), cos = std::move(cos), sin = std::move(sin),
          loops = &RowLoops<T>::Get()](const Launch& launch) {
    const int64_t pairs = rows.length / 2;
    rows.ForEach(launch, [&](int64_t row, int64_t at) {
      const int64_t angle = row / heads % sequence * pairs;
      loops->rotate(pairs, launch.operand<T>(0) + at, cos.data() + angle, sin.data() + angle, launch.result<T>() + at);
    });
  };
}

}  // namespace

void AddRotaryOp(Registrar& registrar) {
  AddComposite(registrar,
               {"rotary", "Turns pairs of each head's elements by angles that grow with the position.", InferRotary,
                DecomposeRotary, DescribeRotary, PrepareRotary<float>, PrepareRotary<double>, DifferentiateRotary});
}

}  // namespace tandem
