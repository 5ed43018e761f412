#include "ops/matmul/cuda/epilogue.h"

#include <algorithm>

#include "ops/fused/body.h"

namespace tandem::cuda {
namespace {

// Takes the body's steps one by one. `value_` is what they have made of the product so far.
class EpilogueMatcher {
 public:
  EpilogueMatcher(const KernelSetup& setup, const BlasProduct& product)
      : setup_(setup), product_(product), body_(setup.op()), value_(body_.inputs[0]) {}

  std::optional<Epilogue> Match() {
    auto step = body_.steps.begin();
    const auto take = [&](bool (EpilogueMatcher::*matches)(Op)) {
      if (step != body_.steps.end() && (this->*matches)(*step)) value_ = (step++)->result();
    };
    take(&EpilogueMatcher::MatchWidening);
    take(&EpilogueMatcher::MatchAddition);
    take(&EpilogueMatcher::MatchAddition);
    const Value argument = value_;
    take(&EpilogueMatcher::MatchActivation);
    if (step != body_.steps.end()) return std::nullopt;
    if (body_.outputs == Values{value_}) return epilogue_;
    if (epilogue_.activation != Activation::kGelu || body_.outputs != Values{argument, value_} ||
        !SuitsGeluArgument()) {
      return std::nullopt;
    }
    epilogue_.gelu_argument = setup_.op().operand_count();
    return epilogue_;
  }

 private:
  // The dense operand that this value of the body stands for, or -1.
  int OperandOf(Value value) const {
    const auto input = std::find(body_.inputs.begin() + 1, body_.inputs.end(), value);
    const int operand = static_cast<int>(input - body_.inputs.begin()) + 1;
    return input != body_.inputs.end() && setup_.is_dense(operand) ? operand : -1;
  }

  bool IsLikeResult(int operand) const {
    return setup_.op().operand(operand).type().elements() == setup_.op().result(0).type().elements();
  }

  bool IsRowOfResult(int operand) const {
    const Shape row = setup_.op().operand(operand).shape();
    const Shape result = setup_.op().result(0).shape();
    const auto first = std::ranges::find_if(row, [](int64_t size) { return size != 1; });
    return ElementCount(row) == product_.m && std::equal(first, row.end(), result.end() - (row.end() - first));
  }

  bool SuitsGeluArgument() const { return product_.m % 8 == 0; }

  bool MatchWidening(Op step) {
    return step.is("cast") && step.operand(0) == value_ && step.result().dtype() == DType::kF32;
  }

  bool MatchAddition(Op step) {
    if (!step.is("add") || (step.operand(0) != value_ && step.operand(1) != value_)) return false;
    const int operand = OperandOf(step.operand(step.operand(0) == value_ ? 1 : 0));
    if (operand < 0) return false;
    const bool is_bias = epilogue_.bias < 0 && product_.batch == 1 && IsRowOfResult(operand);
    if (!is_bias && (epilogue_.addend >= 0 || !IsLikeResult(operand))) return false;
    (is_bias ? epilogue_.bias : epilogue_.addend) = operand;
    return true;
  }

  bool MatchActivation(Op step) {
    if (SizeOf(value_.dtype()) != 2 || product_.batch != 1) return false;
    if (step.is("gelu") && step.operand(0) == value_) {
      epilogue_.activation = Activation::kGelu;
      return true;
    }
    if (!step.is("gelu_grad") || step.operand(1) != value_ || epilogue_.bias >= 0 || !SuitsGeluArgument()) return false;
    const int operand = OperandOf(step.operand(0));
    if (operand < 0 || !IsLikeResult(operand)) return false;
    epilogue_.activation = Activation::kGeluGrad;
    epilogue_.gelu_argument = operand;
    return true;
  }

  const KernelSetup& setup_;
  const BlasProduct& product_;
  const Body body_;
  Value value_;
  Epilogue epilogue_;
};

}  // namespace

std::optional<Epilogue> MatchEpilogue(const KernelSetup& setup, const BlasProduct& product) {
  return EpilogueMatcher(setup, product).Match();
}

}  // namespace tandem::cuda
