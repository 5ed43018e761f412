// Ops that let a test see, and disturb, how a program is run. Their operands are f32.
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "tandem/kernel.h"
#include "tandem/op_definition.h"

namespace tandem {
namespace {

// Returns once another thread has called it too.
void Meet() {
  static std::mutex mutex;
  static std::condition_variable arrived;
  static int64_t arrivals = 0;
  std::unique_lock lock(mutex);
  const int64_t complete = arrivals++ / 2 * 2 + 2;
  arrived.notify_all();
  if (!arrived.wait_for(lock, std::chrono::seconds(20), [&] { return arrivals >= complete; })) {
    ++arrivals;
    Fail(Code::kDeadlineExceeded, "no other op ran at the same time");
  }
}

// Any probe op first sleeps for its `sleep_ms`. `body` gets the number of elements of the first operand, if any.
void AddProbeKernel(Registrar& registrar, const std::string& name, void (*body)(const Launch&, int64_t count),
                    void (*configure)(const KernelSetup&) = nullptr) {
  AddKernel(registrar, "cpu", name, [body, configure](const KernelSetup& setup) -> Kernel {
    const Op op = setup.op();
    if (configure != nullptr) configure(setup);
    const int64_t count = op.operand_count() == 0 ? 0 : op.operand(0).type().elements();
    return [body, count, sleep = std::chrono::milliseconds(op.get<int>("sleep_ms", 0))](const Launch& launch) {
      std::this_thread::sleep_for(sleep);
      body(launch, count);
    };
  });
}

Types SameType(Op op) { return {op.operand(0).type()}; }
Types OneInteger(Op) { return {{DType::kI64, {}}}; }

void CopyOperand(const Launch& launch, int64_t count) {
  std::copy_n(launch.operand<float>(0), count, launch.result<float>());
}

void AddObservers(Registrar& registrar) {
  AddOp(registrar, "probe.thread", "Identifies the thread that runs it.", OneInteger);
  AddProbeKernel(registrar, "probe.thread", [](const Launch& launch, int64_t) {
    *launch.result<int64_t>() = static_cast<int64_t>(pthread_self());
  });

  AddOp(registrar, "probe.ticket", "Counts its launches in the whole process.", OneInteger, TDM_OP_HAS_EFFECT);
  AddProbeKernel(registrar, "probe.ticket", [](const Launch& launch, int64_t) {
    static std::atomic<int64_t> tickets = 0;
    *launch.result<int64_t>() = ++tickets;
  });
}

void AddIdentities(Registrar& registrar) {
  AddOp(registrar, "probe.copy", "The identity, never in place.", SameType);
  AddProbeKernel(registrar, "probe.copy", CopyOperand);

  AddOp(registrar, "probe.unrecorded", "The identity, never in a graph.", SameType);
  AddProbeKernel(registrar, "probe.unrecorded", CopyOperand, [](const KernelSetup& setup) { setup.KeepOutOfGraphs(); });

  AddOp(registrar, "probe.meet", "The identity, once another such op is running.", SameType);
  AddProbeKernel(registrar, "probe.meet", [](const Launch& launch, int64_t count) {
    Meet();
    CopyOperand(launch, count);
  });

  AddOp(registrar, "probe.check", "The identity, but a negative element is an error.", SameType);
  AddProbeKernel(registrar, "probe.check", [](const Launch& launch, int64_t count) {
    const float* x = launch.operand<float>(0);
    for (int64_t i = 0; i < count; ++i) Require(x[i] >= 0, "the element ", x[i], " is negative");
    CopyOperand(launch, count);
  });
}

void AddReverse(Registrar& registrar) {
  AddOp(registrar, "probe.reverse", "Reverses the elements, through its workspace and in place if it may.", SameType);
  AddProbeKernel(
      registrar, "probe.reverse",
      [](const Launch& launch, int64_t count) {
        std::copy_n(launch.operand<float>(0), count, launch.workspace<float>());
        std::reverse_copy(launch.workspace<float>(), launch.workspace<float>() + count, launch.result<float>());
      },
      [](const KernelSetup& setup) {
        setup.set_workspace_bytes(setup.op().result().type().bytes());
        setup.MayOverwrite(0, 0);
      });
}

void AddFilter(Registrar& registrar) {
  AddOp(
      registrar, "probe.filter", "One row of the elements that are no smaller than the first.",
      [](Op) -> Types { return {{DType::kF32, {1, kUnknownDim}}}; }, 0,
      [](Op, const std::vector<Tensor>& operands, const TdmConnection*) -> Types {
        const std::vector<double> x = operands[0].values();
        return {{DType::kF32, {1, std::ranges::count_if(x, [&](double element) { return element >= x[0]; })}}};
      });
  AddProbeKernel(registrar, "probe.filter", [](const Launch& launch, int64_t count) {
    const float* x = launch.operand<float>(0);
    std::copy_if(x, x + count, launch.result<float>(), [&](float element) { return element >= x[0]; });
  });
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddObservers(registrar);
  tandem::AddIdentities(registrar);
  tandem::AddReverse(registrar);
  tandem::AddFilter(registrar);
}
