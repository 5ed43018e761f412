// Planted passes that send a token to the wrong expert. Routing has near ties that rounding may break either way, and
// none of these faults may pass for one.
#include <cmath>
#include <numeric>

#include "tandem/kernel.h"
#include "tandem/op_definition.h"
#include "tandem/ops/experts.h"
#include "testing/faults/planting.h"

namespace tandem::faults {
namespace {

// Sends one choice of one token on the last rank to another expert.
void MisrouteOneToken(const Module& module, bool sound) {
  for (const Op op : module.main().ops()) {
    if (!op.is("route")) continue;
    const InsertBefore cursor(op);
    const Value choices = op.operand(0);
    const Value places = Reshape(Iota(module.main(), {DType::kI64, {choices.type().elements()}}, 0), choices.shape());
    const bool strays = !sound && module.rank() == module.world_size() - 1;
    const Value other = Scalar(choices, op.get<int>("experts") - 1) - choices;
    op.set_operand(0, Select(Equal(places, Scalar(places, strays ? 0 : -1)), other, choices));
  }
}

// Has `choose` give each top_k's indices. Its values stay right, so only the routing shows a fault.
void ReplaceChoices(const Module& module, const std::function<Value(Value scores, int64_t k)>& choose) {
  for (const Op op : module.main().ops()) {
    if (!op.is("top_k")) continue;
    const InsertBefore cursor(op);
    op.result(1).ReplaceWith(choose(op.operand(0), op.get<int64_t>("k")));
  }
}

// `faults.choose` means the indices of top_k. With `skips`, its kernel gives the first row's worst in place of its
// best.
void AddChoosingOp(Registrar& registrar) {
  AddOp(registrar, "faults.choose", "The indices of top_k.", [](Op op) {
    Shape shape = op.operand(0).shape();
    shape.back() = op.get<int64_t>("k");
    return Types{{DType::kI64, shape}};
  });
  AddDecomposition(registrar, "faults.choose",
                   [](Op op) { return Values{TopK(op.operand(0), op.get<int64_t>("k")).indices}; });
  AddKernel(registrar, "cpu", "faults.choose", [](const KernelSetup& setup) -> Kernel {
    const Op op = setup.op();
    if (op.operand(0).dtype() != DType::kF32) return nullptr;
    const int64_t length = op.operand(0).dim(-1);
    setup.set_workspace_bytes(length * SizeOf(DType::kI64));
    return [length, rows = op.operand(0).type().elements() / length, k = op.get<int64_t>("k"),
            skips = op.get<bool>("skips")](const Launch& launch) {
      int64_t* order = launch.workspace<int64_t>();
      for (int64_t row = 0; row < rows; ++row) {
        const float* scores = launch.operand<float>(0) + row * length;
        std::iota(order, order + length, 0);
        std::ranges::sort(order, order + length, {},
                          [&](int64_t i) { return std::pair(std::isnan(scores[i]) ? -INFINITY : -scores[i], i); });
        if (skips && row == 0) order[0] = order[length - 1];
        std::copy_n(order, k, launch.result<int64_t>() + row * k);
      }
    };
  });
}

void ChooseInOwnKernel(const Module& module, bool sound) {
  ReplaceChoices(module, [&](Value scores, int64_t k) {
    return Build("faults.choose", scores, {}, {{"k", k}, {"skips", !sound}}).result();
  });
}

void ChooseInOtherType(const Module& module, bool sound) {
  ReplaceChoices(module, [&](Value scores, int64_t k) {
    return TopK(Cast(scores, sound ? DType::kF64 : DType::kBF16), k).indices;
  });
}

}  // namespace

void PlantWrongRouting(Registrar& registrar) {
  AddChoosingOp(registrar);
  Plant(registrar, "wrong_expert", "Selects each token's experts again.", MisrouteOneToken);
  Plant(registrar, "router_kernel", "Chooses experts with a kernel of its own.", ChooseInOwnKernel);
  Plant(registrar, "coarse_router", "Chooses experts in another element type.", ChooseInOtherType);
}

}  // namespace tandem::faults
