// Finding and preparing an op's kernel.
#ifndef CORE_EXECUTOR_KERNEL_H_
#define CORE_EXECUTOR_KERNEL_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/device/device.h"
#include "core/ir/module.h"

namespace tandem::core {

struct PreparedKernel {
  struct Overwrite {
    int result;
    int operand;
  };
  struct View {
    int operand = -1;
    int64_t offset = 0;
    // Empty if dense.
    Shape strides;
  };

  TdmLaunchFunction launch = nullptr;
  std::shared_ptr<void> state;
  int64_t workspace_bytes = 0;
  bool fits_graphs = true;
  std::vector<Overwrite> overwrites;
  // One per result, or none.
  std::vector<View> views;
  // How it runs the op, if it says so.
  std::string remark;
};

// Null if none is registered.
const TdmKernel* FindKernel(const Op& op, const TdmDevice& device);

// `strides` has an entry per operand, which is null if that is dense. Nothing if the kernel declines.
// Without a `device`, the result must not be launched.
std::optional<PreparedKernel> PrepareKernel(const TdmKernel& kernel, const Op& op,
                                            const std::vector<const int64_t*>& strides, const Device* device,
                                            std::string* why_declined = nullptr);

// Whether the op's `device` attribute puts it on the host, whatever the run's device. Throws for an unknown placement.
bool IsPinnedToHost(const Op& op);

// See TdmApi::op_has_kernel. True for an op whose types are not known yet, which is asked about again once they are.
bool HasKernel(const Op& op, const std::string& run_device, std::string* why_not = nullptr);

}  // namespace tandem::core

#endif  // CORE_EXECUTOR_KERNEL_H_
