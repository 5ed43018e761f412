// convolution and its two gradients, which are composites of unfold, fold and matmul.
#include "ops/convolution/convolution.h"

#include <algorithm>
#include <array>

#include "ops/common/checks.h"
#include "ops/nn/composite.h"
#include "tandem/ops/convolution.h"
#include "tandem/ops/matmul.h"

namespace tandem {
namespace {

// Both are in the order of Sought.
constexpr const char* kOpNames[] = {"convolution_input_grad", "convolution_weight_grad", "convolution"};
using Triple = std::array<Value, 3>;

int SoughtBy(Op op) { return static_cast<int>(std::ranges::find(kOpNames, op.name()) - kOpNames); }

// The operands in their places, with `sought` in the op's own.
Triple Arrange(Op op, Values operands, Value sought = {}) {
  operands.insert(operands.begin() + SoughtBy(op), sought);
  return {operands[0], operands[1], operands[2]};
}

std::array<Shape, 3> ShapesOf(const Geometry& geometry) {
  const int64_t in = geometry.groups * geometry.in_channels;
  const int64_t out = geometry.groups * geometry.out_channels;
  std::array<Shape, 3> shapes = {{{geometry.batch, in}, {out, geometry.in_channels}, {geometry.batch, out}}};
  for (const Windows& axis : geometry.axes) {
    shapes[0].push_back(axis.length);
    shapes[1].push_back(axis.size);
    shapes[2].push_back(axis.Count());
  }
  return shapes;
}

Types Infer(Op op) {
  RequireOperands(op, 2);
  const DType dtype = CommonDType(op.operands());
  RequireFloat(dtype);
  const int rank = op.operand(0).rank();
  Require(rank >= 3 && rank <= 8 && op.operand(1).rank() == rank,
          "the operands must both have from 3 to 8 dimensions, but are ", op.operand(0).type(), " and ",
          op.operand(1).type());
  const Geometry geometry = GeometryOf(op);
  const std::array<Shape, 3> shapes = ShapesOf(geometry);
  const Triple given = Arrange(op, op.operands());
  for (int i = 0; i < 3; ++i) {
    if (!given[i] || Compatible(given[i].shape(), shapes[i])) continue;
    Fail(Code::kInvalidArgument, op.operand(0).type(), " and ", op.operand(1).type(), " do not go together in ",
         geometry.groups, " groups: ", given[i].shape(), " would have to be ", shapes[i]);
  }
  const Type type{dtype, shapes[SoughtBy(op)]};
  type.Validate();
  return {type};
}

// Cuts the channels along `axis` into [groups, channels of a group].
Value Grouped(Value x, int axis, int64_t groups) {
  Shape shape = x.shape();
  shape[axis] /= groups;
  shape.insert(shape.begin() + axis, groups);
  return Reshape(x, shape);
}

// Takes [batch, groups, channels, size 1, count 1, ...] to [groups, channels, sizes..., batch, counts...].
Shape PatchOrder(int axes) {
  Shape order = {1, 2};
  for (int i = 0; i < axes; ++i) order.push_back(3 + 2 * i);
  order.push_back(0);
  for (int i = 0; i < axes; ++i) order.push_back(4 + 2 * i);
  return order;
}

// Takes [batch, groups, channels, counts...] to [groups, channels, batch, counts...].
Shape OutputOrder(int axes) {
  Shape order = {1, 2, 0};
  for (int i = 0; i < axes; ++i) order.push_back(3 + i);
  return order;
}

Value Untranspose(Value x, const Shape& order) {
  Shape inverse(order.size());
  for (int i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return Transpose(x, inverse);
}

Value Patches(Value image, const Geometry& geometry) {
  const int axes = static_cast<int>(geometry.axes.size());
  Value x = Grouped(image, 1, geometry.groups);
  for (int i = 0; i < axes; ++i) {
    const Windows& axis = geometry.axes[i];
    if (axis.before + axis.after > 0) x = Pad(x, 3 + i, axis.before, axis.after);
  }
  for (int i = 0; i < axes; ++i) {
    const Windows& axis = geometry.axes[i];
    x = Unfold(x, 3 + 2 * i, axis.size, axis.stride, axis.dilation);
  }
  return Transpose(x, PatchOrder(axes));
}

// For each group, the output is the product of the weights and the image's patches.
Values Decompose(Op op, const Values& operands) {
  const Geometry geometry = GeometryOf(op);
  const int axes = static_cast<int>(geometry.axes.size());
  auto [image, weights, output] = Arrange(op, operands);
  if (image) image = Patches(image, geometry);
  if (weights) weights = Grouped(weights, 0, geometry.groups);
  if (output) output = Transpose(Grouped(output, 1, geometry.groups), OutputOrder(axes));
  Value result;
  if (!output) {
    result = Untranspose(MatMul(weights, image, {1, 1 + axes}), OutputOrder(axes));
  } else if (!weights) {
    result = MatMul(output, image, {1, 1 + axes, false, true});
  } else {
    result = Untranspose(MatMul(weights, output, {1, 1, true}), PatchOrder(axes));
    for (int i = 0; i < axes; ++i) result = Fold(result, 3 + i, geometry.axes[i]);
  }
  return {Reshape(result, op.result().shape())};
}

// The sum of the output times its gradient is linear in each of the three, so any one's gradient is the op that seeks
// it.
Values Differentiate(const GradientRequest& request) {
  const Op op = request.op;
  const Triple forward = Arrange(op, op.operands(), op.result());
  const Triple backward = Arrange(op, op.operands(), request.result_gradients[0]);
  Values gradients(2);
  for (int operand = 0; operand < 2; ++operand) {
    if (!request.needed[operand]) continue;
    const int sought = operand < SoughtBy(op) ? operand : operand + 1;
    Attrs attrs;
    for (const char* name : {"strides", "dilations", "before", "after", "groups"}) attrs.set(name, op.attr(name));
    if (sought < 2) attrs.set(sought == 0 ? "lengths" : "window", SpatialDims(forward[sought]));
    Values others(backward.begin(), backward.end());
    others.erase(others.begin() + sought);
    gradients[operand] = op.program().Create(kOpNames[sought], others, attrs).result();
  }
  return gradients;
}

// The batch may be split, and without groups so may the channels.
ShardingRule Describe(Op op) {
  const Geometry geometry = GeometryOf(op);
  ShardingRule rule;
  const auto factor = [&](int64_t size, Sought lacking) {
    return std::vector{
        rule.AddFactor(size, geometry.sought == lacking ? FactorKind::kReduction : FactorKind::kPassThrough)};
  };
  const std::vector<int> batch = factor(geometry.batch, Sought::kWeights);
  const auto in = geometry.groups == 1 ? factor(geometry.in_channels, Sought::kOutput) : std::vector<int>();
  const auto out = geometry.groups == 1 ? factor(geometry.out_channels, Sought::kImage) : std::vector<int>();
  rule.operands = {{batch, in}, {out, in}, {batch, out}};
  for (ShardingRule::TensorFactors& factors : rule.operands) factors.resize(op.result().rank());
  rule.results = {rule.operands[SoughtBy(op)]};
  rule.operands.erase(rule.operands.begin() + SoughtBy(op));
  rule.linear = {{0}, {1}};
  return rule;
}

Kernel FloatKernel(const KernelSetup& setup) {
  Kernel direct = DirectConvolutionKernel(setup);
  return direct ? direct : PatchConvolutionKernel<float>(setup);
}

void AddConvolutions(Registrar& registrar) {
  constexpr const char* kSummaries[] = {"The gradient of convolution by its image: a transposed convolution.",
                                        "The gradient of convolution by its weights.",
                                        "Slides weights over a batch of images."};
  for (int i = 0; i < 3; ++i) {
    AddComposite(registrar, {kOpNames[i], kSummaries[i], Infer, Decompose, Describe, FloatKernel,
                             PatchConvolutionKernel<double>, Differentiate});
  }
}

}  // namespace

Shape PerAxis(Op op, const char* name, std::optional<int64_t> fallback) {
  const size_t axes = op.operand(0).rank() - 2;
  Shape numbers = op.get<Shape>(name, {});
  if (numbers.empty() && fallback) numbers.assign(axes, *fallback);
  Require(numbers.size() == axes, "'", name, "' is ", numbers, ", but there are ", axes, " spatial axes");
  return numbers;
}

Shape SpatialDims(Value value) {
  const Shape shape = value.shape();
  return {shape.begin() + 2, shape.end()};
}

std::vector<Windows> AxesOf(Op op, const Shape& lengths, const Shape& window) {
  const Shape strides = PerAxis(op, "strides", 1);
  const Shape dilations = PerAxis(op, "dilations", 1);
  const Shape before = PerAxis(op, "before", 0);
  const Shape after = PerAxis(op, "after", 0);
  std::vector<Windows> axes(lengths.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i] = {lengths[i], window[i], strides[i], dilations[i], before[i], after[i]};
  }
  return axes;
}

Geometry GeometryOf(Op op) {
  const auto [image, weights, output] = Arrange(op, op.operands());
  const auto groups = op.get<int64_t>("groups", 1);
  const int64_t in = weights ? weights.dim(1) : image.dim(1);
  const int64_t out = weights ? weights.dim(0) : output.dim(1);
  Require(in != kUnknownDim && out != kUnknownDim, "the numbers of channels must be known");
  Require(groups >= 1 && out % groups == 0 && (groups == 1 || out > 0), "cannot cut ", out, " output channels into ",
          groups, " groups");
  const Shape lengths = image ? SpatialDims(image) : PerAxis(op, "lengths", {});
  const Shape window = weights ? SpatialDims(weights) : PerAxis(op, "window", {});
  return {static_cast<Sought>(SoughtBy(op)),
          (image ? image : output).dim(0),
          groups,
          weights ? in : in / groups,
          out / groups,
          AxesOf(op, lengths, window)};
}

}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddWindowOps(registrar);
  tandem::AddConvolutions(registrar);
  tandem::AddPoolingOps(registrar);
  tandem::AddBatchNormOps(registrar);
}
