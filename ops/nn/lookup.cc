// The primitives that look things up by id: embedding, its gradient, and pick.
#include <cstring>

#include "ops/nn/ids.h"

namespace tandem {
namespace {

// `leading`, followed by all of `table` but its first item.
template <class List>
List WithRowOf(const List& table, List leading) {
  leading.insert(leading.end(), table.begin() + 1, table.end());
  return leading;
}

Types InferEmbedding(Op op) {
  RequireOperands(op, 2);
  const Value table = op.operand(0);
  Require(table.rank() > 0, "the table needs a dimension for its rows, but is ", table.type());
  RequireIds("id", op.operand(1));
  OperandWindow(op, 0);
  return {{table.dtype(), WithRowOf(table.shape(), op.operand(1).shape())}};
}

Values DifferentiateEmbedding(const GradientRequest& request) {
  const Value table = request.op.operand(0);
  const Window window = OperandWindow(request.op, 0);
  Attrs attrs{{"shape", table.shape()}};
  if (window.size != window.vocabulary) {
    attrs.set("global_shape", WithRowOf(table.shape(), {window.vocabulary}));
    attrs.set("offsets", WithRowOf(Shape(table.rank(), 0), {window.start}));
  }
  const Value sums =
      Build("embedding_grad", Widen(request.result_gradients[0]), {request.op.operand(1)}, attrs).result();
  return {CastIfNeeded(sums, table.dtype())};
}

// Splitting the rows takes a distributed implementation, which sets `start` and `vocabulary`.
ShardingRule DescribeEmbedding(Op op) {
  ShardingRule rule;
  const auto table = rule.AddFactors(op.operand(0).shape());
  rule.factor_kinds[0] = FactorKind::kWhole;
  const auto ids = rule.AddFactors(op.operand(1).shape());
  rule.operands = {table, ids};
  rule.results = {WithRowOf(table, ids)};
  rule.linear = {{0}};
  return rule;
}

// Copies, for id i, the `bytes` that start at i * `stride` + its place * `bytes` in operand 0.
Kernel Gather(const IdReader& ids, int64_t bytes, int64_t stride) {
  return [=](const Launch& launch) {
    ids.Check(launch);
    if (bytes == 0) return;
    ParallelRanges(launch, ids.count(), ItemsPerTask(bytes / 4), [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        char* to = launch.result<char>() + i * bytes;
        if (const int64_t place = ids.Place(launch, i); place >= 0) {
          std::memcpy(to, launch.operand<char>(0) + i * stride + place * bytes, bytes);
        } else {
          std::memset(to, 0, bytes);
        }
      }
    });
  };
}

Kernel PrepareEmbedding(const KernelSetup& setup) {
  const Op op = setup.op();
  const Type row{op.result().dtype(), WithRowOf(op.operand(0).shape(), {})};
  return Gather(IdReader("id", op, OperandWindow(op, 0)), row.bytes(), 0);
}

Types InferEmbeddingGrad(Op op) {
  RequireOperands(op, 2);
  const Type table{op.operand(0).dtype(), ShapeAttribute(op)};
  Require(table.dtype == DType::kF32 || table.dtype == DType::kF64, "expected f32 or f64, but got ", table.dtype);
  Require(table.rank() > 0, "'shape' needs a dimension for the table's rows");
  RequireIds("id", op.operand(1));
  RequireType("the gradient", op.operand(0), {table.dtype, WithRowOf(table.shape, op.operand(1).shape())});
  ResultWindow(op, table.shape, 0);
  return {table};
}

ShardingRule DescribeEmbeddingGrad(Op op) {
  ShardingRule rule;
  const auto table = rule.AddFactors(op.result().shape());
  const auto ids = rule.AddFactors(op.operand(1).shape(), FactorKind::kReduction);
  rule.operands = {WithRowOf(table, ids), ids};
  rule.results = {table};
  rule.linear = {{0}};
  rule.positional = true;
  return rule;
}

// Each task owns some rows of the table, and adds to them in the ids' order.
template <class T>
Kernel PrepareEmbeddingGrad(const KernelSetup& setup) {
  const Shape shape = setup.op().result().shape();
  const Window window = ResultWindow(setup.op(), shape, 0);
  const IdReader ids("id", setup.op(), window);
  const int64_t width = ElementCount(WithRowOf(shape, {}));
  const int64_t rows_per_task = std::max(ItemsPerTask(width), DivideRoundingUp(window.size, setup.thread_count()));
  return [=, loops = &RowLoops<T>::Get()](const Launch& launch) {
    ids.Check(launch);
    ParallelRanges(launch, window.size, rows_per_task, [&](int64_t begin, int64_t end, int) {
      T* table = launch.result<T>();
      std::fill(table + begin * width, table + end * width, T{0});
      for (int64_t i = 0; i < ids.count(); ++i) {
        const int64_t row = ids.Place(launch, i);
        if (row >= begin && row < end) loops->accumulate(width, launch.operand<T>(0) + i * width, table + row * width);
      }
    });
  };
}

Types InferPick(Op op) {
  RequireOperands(op, 2);
  const Type type = InferPerRow("id", op);
  OperandWindow(op, -1);
  return {type};
}

Values DifferentiatePick(const GradientRequest& request) {
  return {Scatter(request.result_gradients[0], request.op.operand(1), OperandWindow(request.op, -1))};
}

ShardingRule DescribePick(Op op) {
  ShardingRule rule;
  const auto x = AddRowFactors(rule, op.operand(0), FactorKind::kWhole);
  rule.results = {{x.begin(), x.end() - 1}};
  rule.operands = {x, rule.results[0]};
  rule.linear = {{0}};
  return rule;
}

Kernel PreparePick(const KernelSetup& setup) {
  const Window window = OperandWindow(setup.op(), -1);
  const int64_t bytes = SizeOf(setup.op().result().dtype());
  return Gather(IdReader("id", setup.op(), window), bytes, window.size * bytes);
}

}  // namespace

void AddLookupOps(Registrar& registrar) {
  AddOp(registrar, "embedding", "The rows of a table, by id.", InferEmbedding);
  AddGradient(registrar, "embedding", DifferentiateEmbedding);
  AddShardingRule(registrar, "embedding", DescribeEmbedding);
  AddKernel(registrar, "cpu", "embedding", PrepareEmbedding);

  AddComposite(registrar, {"embedding_grad", "Adds rows up by id: the gradient of embedding.", InferEmbeddingGrad,
                           nullptr, DescribeEmbeddingGrad, PrepareEmbeddingGrad<float>, PrepareEmbeddingGrad<double>});

  AddOp(registrar, "pick", "One element of each row, by id.", InferPick);
  AddGradient(registrar, "pick", DifferentiatePick);
  AddShardingRule(registrar, "pick", DescribePick);
  AddKernel(registrar, "cpu", "pick", PreparePick);
}

}  // namespace tandem
