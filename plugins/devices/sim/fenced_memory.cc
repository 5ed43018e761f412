#include "plugins/devices/sim/fenced_memory.h"

#include <sys/mman.h>

#include <cstring>

#include "plugins/devices/common/host_memory.h"
#include "tandem/error.h"

namespace tandem::devices {
namespace {

// One byte more than the block, so that its end is never the start of another.
size_t FenceBytes(size_t bytes) { return bytes + 1; }

}  // namespace

FencedMemory::~FencedMemory() {
  while (!blocks_.empty()) Free(reinterpret_cast<void*>(blocks_.begin()->first));
}

void* FencedMemory::Allocate(size_t bytes) {
  auto* storage = static_cast<char*>(AllocateHostMemory(bytes));
  void* address = mmap(nullptr, FenceBytes(bytes), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) {
    FreeHostMemory(storage, bytes);
    Fail(Code::kResourceExhausted, "sim has no addresses left for ", bytes, " bytes; use a smaller batch or model");
  }
  std::memset(storage, 0xff, bytes);
  const std::lock_guard lock(mutex_);
  blocks_[reinterpret_cast<uintptr_t>(address)] = {storage, bytes};
  return address;
}

void FencedMemory::Free(void* address) {
  const std::lock_guard lock(mutex_);
  const auto node = blocks_.extract(reinterpret_cast<uintptr_t>(address));
  if (!node) {
    TANDEM_LOG(TDM_LOG_ERROR, "sim was asked to free memory that it does not hold");
    return;
  }
  munmap(address, FenceBytes(node.mapped().bytes));
  FreeHostMemory(node.mapped().storage, node.mapped().bytes);
}

void* FencedMemory::Translate(const void* address, size_t bytes) const {
  const auto number = reinterpret_cast<uintptr_t>(address);
  const std::lock_guard lock(mutex_);
  const auto after = blocks_.upper_bound(number);
  if (after == blocks_.begin()) return nullptr;
  const auto& [start, block] = *std::prev(after);
  const size_t offset = number - start;
  return offset <= block.bytes && bytes <= block.bytes - offset ? block.storage + offset : nullptr;
}

}  // namespace tandem::devices
