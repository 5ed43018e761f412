// Registering a kernel. It is prepared once for an op's types and attributes, and then launched every step.
#ifndef TANDEM_KERNEL_H_
#define TANDEM_KERNEL_H_

#include <cstddef>
#include <functional>
#include <string>
#include <utility>

#include "tandem/ir.h"
#include "tandem/plugin.h"

namespace tandem {

// Buffers are aligned to their element size; the workspace to 64 bytes. Empty tensors may have any address.
class Launch {
 public:
  explicit Launch(const TdmLaunch* raw) : raw_(raw) {}

  template <class T = void>
  const T* operand(int index) const {
    return static_cast<const T*>(raw_->buffers[index]);
  }
  template <class T = void>
  T* result(int index = 0) const {
    return static_cast<T*>(raw_->buffers[raw_->operand_count + index]);
  }
  // Holds nothing from one launch to the next.
  template <class T = void>
  T* workspace() const {
    return static_cast<T*>(raw_->workspace);
  }
  const TdmLaunch& c() const { return *raw_; }

  // Calls body(task, thread) for each task on the device's threads. `body` must not throw. For results that repeat,
  // what a task computes must not depend on which thread runs it.
  template <class Body>
  void ParallelFor(int64_t task_count, const Body& body) const {
    const TdmThreadPool& pool = *raw_->threads;
    if (task_count == 1 || pool.thread_count == 1) {
      for (int64_t task = 0; task < task_count; ++task) body(task, 0);
      return;
    }
    const auto call = [](void* closure, int64_t task, int32_t thread) {
      (*static_cast<const Body*>(closure))(task, thread);
    };
    pool.run(pool.self, task_count, call, const_cast<Body*>(&body));
  }

 private:
  const TdmLaunch* raw_;
};

class KernelSetup {
 public:
  explicit KernelSetup(TdmPrepare* raw) : raw_(raw) {}

  // Every dimension is known. The kernel must not keep the op.
  Op op() const { return Op(raw_->op); }
  const TdmPrepare& c() const { return *raw_; }
  int thread_count() const { return raw_->thread_count; }
  // Always true unless the kernel was registered with TDM_KERNEL_ACCEPTS_STRIDES.
  bool is_dense(int operand) const { return raw_->operand_strides[operand] == nullptr; }
  // In elements; never negative.
  Shape strides(int operand) const {
    const Shape shape = op().operand(operand).shape();
    const int64_t* given = raw_->operand_strides[operand];
    return given == nullptr ? DenseStrides(shape) : Shape(given, given + shape.size());
  }
  // The `self` of the open device. Null if the kernel is only asked whether it accepts the op.
  void* device() const { return raw_->device; }

  void set_workspace_bytes(int64_t bytes) const { raw_->workspace_bytes = bytes; }
  // Says that the kernel also works if the two share a buffer. The planner uses this only for a dense operand of the
  // result's size, which no other operand of the op shares.
  void MayOverwrite(int result, int operand) const { raw_->may_overwrite(raw_, result, operand); }
  // Says that the result is the operand's memory from `offset` elements on, with these strides (empty: dense). If all
  // results are views, the planner may skip the launch; the kernel must still be able to copy.
  void IsView(int result, int operand, int64_t offset = 0, const Shape& strides = {}) const {
    raw_->is_view(raw_, result, operand, offset, strides.empty() ? nullptr : strides.data());
  }
  // Says that a launch does more than queue work that its addresses determine, such as waiting for a result. A device
  // with graphs then calls it in every step, instead of replaying it.
  void KeepOutOfGraphs() const { raw_->flags |= TDM_PREPARED_NO_GRAPH; }
  // Tells `tandem opt --explain` how the kernel runs the op.
  void Remark(const std::string& text) const {
    if (raw_->size >= TDM_END_OF(TdmPrepare, remark)) raw_->remark(raw_, text.c_str());
  }
  // For `return setup.Decline("...")`, which declines the op as `return nullptr` does, and says why.
  std::nullptr_t Decline(const std::string& reason) const {
    Remark(reason);
    return nullptr;
  }

 private:
  TdmPrepare* raw_;
};

// Allocates nothing. It may throw, and the core then adds the op and its location to the error.
using Kernel = std::function<void(const Launch&)>;
// Returns null to decline the op, which is then decomposed if it can be.
using KernelFactory = std::function<Kernel(const KernelSetup&)>;

// `target` is "cpu" for the cpu and sim devices. `flags` are TDM_KERNEL_... bits.
inline void AddKernel(Registrar& registrar, const std::string& target, const std::string& op_name,
                      KernelFactory factory, uint32_t flags = 0) {
  const auto prepare = [](void* data, TdmPrepare* raw) {
    return CatchErrors([&] {
      Kernel kernel = (*static_cast<KernelFactory*>(data))(KernelSetup(raw));
      if (!kernel) return;
      raw->state = new Kernel(std::move(kernel));
      raw->destroy = [](void* state) { delete static_cast<Kernel*>(state); };
      raw->launch = [](void* state, const TdmLaunch* launch) {
        return CatchErrors([&] { (*static_cast<Kernel*>(state))(Launch(launch)); });
      };
    });
  };
  registrar.Add(TDM_INTERFACE_KERNEL, target + ":" + op_name,
                TdmKernel{TDM_END_OF(TdmKernel, prepare), registrar.Keep(std::move(factory)), flags, prepare});
}

}  // namespace tandem

#endif  // TANDEM_KERNEL_H_
