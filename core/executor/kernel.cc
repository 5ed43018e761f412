#include "core/executor/kernel.h"

#include <algorithm>

#include "core/base/context.h"
#include "core/ir/type_inference.h"
#include "core/registry/registry.h"

namespace tandem::core {
namespace {

bool IsDense(const Shape& shape, const int64_t* strides) {
  if (strides == nullptr || ElementCount(shape) == 0) return true;
  const Shape dense = DenseStrides(shape);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1 && strides[i] != dense[i]) return false;
  }
  return true;
}

// Hints are optional, so those that name no operand or result are dropped.
struct HintCollector : TdmPrepare {
  const Op* source;
  PreparedKernel* kernel;

  bool InRange(int result, int operand) const {
    return result >= 0 && result < static_cast<int>(source->results().size()) && operand >= 0 &&
           operand < static_cast<int>(source->operands().size());
  }

  static void MayOverwrite(TdmPrepare* raw, int32_t result, int32_t operand) {
    auto& self = static_cast<HintCollector&>(*raw);
    if (self.InRange(result, operand)) self.kernel->overwrites.push_back({result, operand});
  }

  static void IsView(TdmPrepare* raw, int32_t result, int32_t operand, int64_t offset, const int64_t* strides) {
    auto& self = static_cast<HintCollector&>(*raw);
    if (!self.InRange(result, operand)) return;
    const Shape& shape = self.source->results()[result]->type().shape;
    self.kernel->views.resize(self.source->results().size());
    self.kernel->views[result] = {operand, offset,
                                  IsDense(shape, strides) ? Shape() : Shape(strides, strides + shape.size())};
  }

  static void Remark(TdmPrepare* raw, const char* text) { static_cast<HintCollector&>(*raw).kernel->remark = text; }
};

}  // namespace

const TdmKernel* FindKernel(const Op& op, const TdmDevice& device) {
  return static_cast<const TdmKernel*>(
      FindRegistered(TDM_INTERFACE_KERNEL, 1, Str(device.kernel_target, ":", op.name())));
}

std::optional<PreparedKernel> PrepareKernel(const TdmKernel& kernel, const Op& op,
                                            const std::vector<const int64_t*>& strides, const Device* device,
                                            std::string* why_declined) {
  const int thread_count = device == nullptr ? 1 : device->thread_count();
  PreparedKernel prepared;
  HintCollector request{
      {TDM_END_OF(TdmPrepare, remark), op.handle(), strides.data(), thread_count, &HintCollector::MayOverwrite,
       &HintCollector::IsView, nullptr, nullptr, nullptr, 0, 0, nullptr, &HintCollector::Remark},
      &op,
      &prepared};
  request.device = device == nullptr ? nullptr : device->self();
  InContext([&] { return Str(op); }, [&] { ThrowIfError(kernel.prepare(kernel.data, &request)); });
  if (request.launch == nullptr) {
    if (why_declined != nullptr) *why_declined = prepared.remark.empty() ? "its kernel declines it" : prepared.remark;
    return std::nullopt;
  }
  prepared.launch = request.launch;
  prepared.state = std::shared_ptr<void>(request.state, request.destroy != nullptr ? request.destroy : +[](void*) {});
  prepared.workspace_bytes = static_cast<int64_t>(request.workspace_bytes);
  prepared.fits_graphs = (request.flags & TDM_PREPARED_NO_GRAPH) == 0;
  if (std::any_of(prepared.views.begin(), prepared.views.end(), [](const auto& view) { return view.operand < 0; })) {
    prepared.views.clear();
  }
  return prepared;
}

bool IsPinnedToHost(const Op& op) {
  const auto placement = op.attrs().get<std::string>("device", "gpu");
  Require(placement == "cpu" || placement == "gpu" || placement == "gpu:0", op, " is placed on '", placement,
          "'; a rank has the host, \"cpu\", and the run's one device, \"gpu\" or \"gpu:0\"");
  return placement == "cpu";
}

bool HasKernel(const Op& op, const std::string& run_device, std::string* why_not) {
  if (op.kind() != OpKind::kPlugin || !HasKnownTypes(op.operands()) || !HasKnownTypes(op.results())) return true;
  const TdmKernel* kernel = FindKernel(op, GetDeviceEntry(IsPinnedToHost(op) ? "" : run_device));
  if (kernel == nullptr && why_not != nullptr) *why_not = "the device has no kernel for this op";
  return kernel != nullptr &&
         PrepareKernel(*kernel, op, std::vector<const int64_t*>(op.operands().size()), nullptr, why_not);
}

}  // namespace tandem::core
