#include "ops/cuda/host/simulator.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "tandem/error.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

// Saves the registers that a call must keep, and the stack pointer in `*from`, and returns on the stack `to`.
// swapcontext would make a system call each time, which takes longer than most simulated threads.
extern "C" void TandemSwitchStacks(void** from, void* to);
asm(R"(
  .pushsection .text
  .type TandemSwitchStacks, @function
TandemSwitchStacks:
  .irp register, rbp, rbx, r12, r13, r14, r15
  pushq %\register
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  popq %\register
  .endr
  ret
  .popsection
)");

namespace tandem::cuda::host {
namespace {

constexpr int64_t kMaxBlocks = 3;
constexpr int kSavedRegisters = 6;
constexpr size_t kStackWords = 16 << 10;

struct Stack {
  void* pointer = nullptr;
  const void* bottom = nullptr;
  size_t bytes = 0;
};

// Tells AddressSanitizer of an arrival on a stack, and learns where the one that was left is.
void Arrive([[maybe_unused]] void* fake_stack, [[maybe_unused]] Stack& left) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(fake_stack, &left.bottom, &left.bytes);
#endif
}

// Returns when `to` switches back.
void Switch(Stack& from, Stack& to) {
  void* fake_stack = nullptr;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&fake_stack, to.bottom, to.bytes);
#endif
  TandemSwitchStacks(&from.pointer, to.pointer);
  Arrive(fake_stack, to);
}

struct Fiber {
  explicit Fiber(void (*entry)()) : memory(new uintptr_t[kStackWords]) {
    // The entry finds the stack as a call leaves it: one word short of a multiple of 16 bytes.
    uintptr_t* return_address = &memory[kStackWords - 2];
    return_address[0] = reinterpret_cast<uintptr_t>(entry);
    return_address[1] = 0;
    stack = {return_address - kSavedRegisters, memory.get(), kStackWords * sizeof(uintptr_t)};
  }

  std::unique_ptr<uintptr_t[]> memory;
  Stack stack;
};

enum class State { kReady, kWaitsForWarp, kWaitsForBlock, kDone };

class Simulator {
 public:
  // It is never destroyed, as its fibers never return.
  static Simulator& Get() {
    static auto* simulator = new Simulator;
    return *simulator;
  }

  void Run(const Grid& grid, void (*body)(const void*), const void* self) {
    const std::lock_guard lock(mutex_);
    body_ = body;
    self_ = self;
    misaligned_ = false;
    std::vector<unsigned char> shared(grid.shared_bytes);
    place = {0, grid.threads, 0, std::min(grid.blocks, kMaxBlocks), shared.data()};
    for (; place.block < place.blocks; ++place.block) {
      std::ranges::fill(shared, 0xff);
      RunBlock();
    }
    if (misaligned_) Fail(Code::kInternal, "a kernel made a misaligned access");
  }

  void Wait(State state) {
    Thread& thread = threads_[place.thread];
    thread.state = state;
    Switch(thread.fiber->stack, scheduler_);
  }

  const void* Share(const void* bytes, int size) {
    unsigned char* lanes = lanes_[round_ % 2];
    std::memcpy(lanes + static_cast<ptrdiff_t>(place.thread % kWarp) * size, bytes, size);
    Wait(State::kWaitsForWarp);
    return lanes;
  }

  void ReportMisalignment() { misaligned_ = true; }

 private:
  struct Thread {
    State state = State::kReady;
    Fiber* fiber = nullptr;
  };

  static void RunThreads() {
    Simulator& self = Get();
    Arrive(nullptr, self.scheduler_);
    while (true) {
      self.body_(self.self_);
      self.Wait(State::kDone);
    }
  }

  static int InTurn(int turn, int count) { return place.block % 2 == 0 ? turn : count - 1 - turn; }

  void RunBlock() {
    threads_.assign(place.threads, {});
    const int warps = place.threads / kWarp;
    do {
      for (int turn = 0; turn < warps; ++turn) RunWarp(InTurn(turn, warps) * kWarp);
    } while (CommonState(0, place.threads) != State::kDone);
  }

  void RunWarp(int first) {
    do {
      ++round_;
      for (int turn = 0; turn < kWarp; ++turn) Resume(first + InTurn(turn, kWarp));
    } while (CommonState(first, kWarp) == State::kWaitsForWarp);
  }

  State CommonState(int first, int count) const {
    for (int i = first + 1; i < first + count; ++i) {
      if (threads_[i].state == threads_[first].state) continue;
      Fail(Code::kInternal, "threads ", first, " and ", i, " of a kernel do not reach the same barrier or shuffle");
    }
    return threads_[first].state;
  }

  void Resume(int index) {
    Thread& thread = threads_[index];
    if (thread.fiber == nullptr) {
      if (idle_.empty()) idle_.push_back(fibers_.emplace_back(new Fiber(RunThreads)).get());
      thread.fiber = idle_.back();
      idle_.pop_back();
    }
    place.thread = index;
    Switch(scheduler_, thread.fiber->stack);
    if (thread.state == State::kDone) idle_.push_back(std::exchange(thread.fiber, nullptr));
  }

  std::mutex mutex_;
  void (*body_)(const void*) = nullptr;
  const void* self_ = nullptr;
  bool misaligned_ = false;
  Stack scheduler_;
  std::vector<Thread> threads_;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<Fiber*> idle_;
  // Lanes read one round's values while others already write the next round's.
  uint64_t round_ = 0;
  alignas(16) unsigned char lanes_[2][kWarp * kMaxLaneBytes];
};

}  // namespace

void Simulate(const Grid& grid, void (*body)(const void*), const void* self) { Simulator::Get().Run(grid, body, self); }

void WaitForBlock() { Simulator::Get().Wait(State::kWaitsForBlock); }

const void* ShareBytesInWarp(const void* bytes, int size) { return Simulator::Get().Share(bytes, size); }

void AddProduct(const Factors& mine, float* c) {
  const Factors* lanes = ShareInWarp(mine);
  const int lane = place.thread % kWarp;
  for (int i = 0; i < 4; ++i) {
    const Factors* of_row = &lanes[lane / 4 * 4];
    const Factors* of_column = &lanes[(lane % 4 * 2 + i % 2) * 4];
    for (int k = 0; k < 16; ++k) {
      c[i] += of_row[k % 8 / 2].a[k / 8 * 4 + i / 2 * 2 + k % 2] * of_column[k % 8 / 2].b[k / 8 * 2 + k % 2];
    }
  }
}

void ReportMisalignment() { Simulator::Get().ReportMisalignment(); }

}  // namespace tandem::cuda::host
