// fused_elementwise(x...) {body} and fused_matmul(a, b, x...) {body}, which fusion passes build. See body.h.
#include <algorithm>
#include <unordered_map>

#include "ops/common/broadcast.h"
#include "ops/common/tasks.h"
#include "ops/fused/body.h"
#include "ops/fused/tiled_program.h"
#include "ops/matmul/dims.h"
#include "ops/matmul/kernel.h"
#include "tandem/op_definition.h"
#include "tandem/ops/shape.h"

namespace tandem {
namespace {

// Checks the body against the types that its inputs stand for.
Types ResultTypes(Op op, const Types& inputs) {
  const Body body(op);
  Require(body.inputs.size() == inputs.size(), "the body needs ", inputs.size(), " inputs, but has ",
          body.inputs.size());
  Require(!inputs.empty() && !body.outputs.empty(), "the body needs at least one input and one output");
  Shape shape;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Type scalar{inputs[i].dtype, {}};
    Require(body.inputs[i].type() == scalar, "input ", i, " of the body must be ", scalar, ", not ",
            body.inputs[i].type());
    shape = BroadcastShapes(shape, inputs[i].shape);
  }
  for (const Op step : body.steps) {
    const bool is_pure = step.is("fill_constant") || (step.is_elementwise() && !step.has_effect());
    Require(is_pure && step.result_count() == 1 && step.result().rank() == 0,
            "a body holds only elementwise ops and fill_constant, each with one 0-d result, and so not ", step);
  }
  Types results;
  for (const Value output : body.outputs) results.push_back({output.dtype(), shape});
  return results;
}

Types InferElementwise(Op op) {
  Types inputs;
  for (const Value operand : op.operands()) inputs.push_back(operand.type());
  return ResultTypes(op, inputs);
}

Types InferMatMul(Op op) {
  Require(op.operand_count() >= 2, "expected at least 2 operands, but got ", op.operand_count());
  Types inputs = {ProductType(op)};
  for (int i = 2; i < op.operand_count(); ++i) inputs.push_back(op.operand(i).type());
  Types results = ResultTypes(op, inputs);
  Require(Compatible(results[0].shape, inputs[0].shape), "the further operands must broadcast to the product's shape ",
          inputs[0].shape, ", not to ", results[0].shape);
  return results;
}

Values DecomposeElementwise(Op op) {
  const Body body(op);
  std::unordered_map<Value, Value> outside;
  for (int i = 0; i < op.operand_count(); ++i) outside[body.inputs[i]] = op.operand(i);
  for (const Op step : body.steps) {
    Values operands = step.operands();
    for (Value& operand : operands) operand = outside.at(operand);
    outside[step.result()] = op.program().Create(step.name(), operands, step.attrs()).result();
  }
  const Shape shape = op.result().shape();
  Values results;
  for (const Value output : body.outputs) {
    const Value result = outside.at(output);
    results.push_back(result.shape() == shape ? result : BroadcastTo(result, shape));
  }
  return results;
}

Values DecomposeMatMul(Op op) {
  const Values operands = op.operands();
  const Value product = MatMul(operands[0], operands[1], MatMulAttributes(op));
  return Build("fused_elementwise", product, {operands.begin() + 2, operands.end()}, {{"body", op.attr("body")}})
      .results();
}

// `strides` are those of the body's inputs that come before the operand `first`.
std::optional<TiledProgram> CompileBody(const KernelSetup& setup, int first, std::vector<Shape> strides) {
  const Op op = setup.op();
  const Shape shape = op.result().shape();
  for (int i = first; i < op.operand_count(); ++i) {
    strides.push_back(BroadcastStrides(op.operand(i).shape(), setup.strides(i), shape));
  }
  return TiledProgram::Compile(Body(op), shape, strides);
}

Kernel PrepareElementwise(const KernelSetup& setup) {
  const Op op = setup.op();
  std::optional<TiledProgram> program = CompileBody(setup, 0, {});
  if (!program) return nullptr;
  for (int result = 0; result < op.result_count(); ++result) {
    for (int operand = 0; operand < op.operand_count(); ++operand) {
      if (program->MayOverwrite(result, operand)) setup.MayOverwrite(result, operand);
    }
  }
  setup.set_workspace_bytes(setup.thread_count() * program->scratch_bytes());
  const int64_t per_task = ItemsPerTask(program->tile()) * program->tile();
  return [program = *std::move(program), per_task, count = op.result().type().elements()](const Launch& launch) {
    ParallelRanges(launch, count, per_task, [&](int64_t begin, int64_t end, int thread) {
      char* scratch = launch.workspace<char>() + thread * program.scratch_bytes();
      program.Start(launch.operand(0), launch.c().buffers + 1, scratch);
      program.Run(begin, end, scratch);
    });
  };
}

// The result in whose buffer the product can be summed up; best is one that is the product. -1 if there is none.
int HomeOfProduct(Op op, const TiledProgram& program) {
  const Body body(op);
  int home = -1;
  for (int result = 0; result < op.result_count(); ++result) {
    if (program.MayOverwrite(result, 0) && (home < 0 || body.outputs[result] == body.inputs[0])) home = result;
  }
  return home;
}

// The body runs on each piece of the product as soon as that is complete, and still in the cache.
Kernel PrepareMatMul(const KernelSetup& setup) {
  const Op op = setup.op();
  const std::optional<Product> product = PlanProduct(setup);
  std::optional<TiledProgram> program = CompileBody(setup, 2, {DenseStrides(op.result().shape())});
  if (!product || !program) return nullptr;
  const int home = HomeOfProduct(op, *program);
  const int threads = setup.thread_count();
  const int64_t product_start = threads * program->scratch_bytes();
  const int64_t spare_start = product_start + product->workspace_bytes;
  setup.set_workspace_bytes(spare_start + (home < 0 ? ProductType(op).bytes() : 0));
  return [=, product = *product, program = *std::move(program)](const Launch& launch) {
    char* workspace = launch.workspace<char>();
    void* sums = home < 0 ? workspace + spare_start : launch.result(home);
    const auto scratch = [&](int thread) { return workspace + thread * program.scratch_bytes(); };
    for (int thread = 0; thread < threads; ++thread) program.Start(sums, launch.c().buffers + 2, scratch(thread));
    const auto epilogue = [&](const Patch& patch, int thread) {
      patch.ForEachRun(
          [&](int64_t begin, int64_t end) { program.Run(begin, end, scratch(thread), patch.rows * patch.width); });
    };
    product.run(launch, sums, workspace + product_start, std::cref(epilogue));
  };
}

void AddFusedOps(Registrar& registrar) {
  AddOp(registrar, "fused_elementwise", "Applies `body`, a function of scalars, at every position.", InferElementwise);
  AddDecomposition(registrar, "fused_elementwise", DecomposeElementwise);
  AddKernel(registrar, "cpu", "fused_elementwise", PrepareElementwise, TDM_KERNEL_ACCEPTS_STRIDES);

  AddOp(registrar, "fused_matmul", "A matmul, and `body` on its result and the further operands.", InferMatMul);
  AddDecomposition(registrar, "fused_matmul", DecomposeMatMul);
  AddKernel(registrar, "cpu", "fused_matmul", PrepareMatMul, TDM_KERNEL_ACCEPTS_STRIDES);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) { tandem::AddFusedOps(registrar); }
