#include "plugins/devices/common/host_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "tandem/error.h"

namespace tandem::devices {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePageBytes = size_t{2} << 20;

size_t PageBytes() { return sysconf(_SC_PAGESIZE); }

size_t RoundUp(size_t value, size_t multiple) { return (value + multiple - 1) / multiple * multiple; }

// A group is bound by its ancestors' limits too.
size_t TightestLimit(const std::string& mount, std::string group, const char* file) {
  size_t tightest = SIZE_MAX;
  while (true) {
    if (size_t limit = 0; std::ifstream(mount + group + "/" + file) >> limit) tightest = std::min(tightest, limit);
    const size_t slash = group.rfind('/');
    if (slash == std::string::npos) return tightest;
    group.resize(slash);
  }
}

// The kernel backs only aligned ranges with huge pages, so this maps more than it needs and trims both ends.
void* MapHugePages(size_t bytes) {
  const size_t length = RoundUp(bytes, PageBytes());
  void* mapped = mmap(nullptr, length + kHugePageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t head = RoundUp(address, kHugePageBytes) - address;
  char* block = static_cast<char*>(mapped) + head;
  if (head > 0) munmap(mapped, head);
  munmap(block + length, kHugePageBytes - head);
  madvise(block, length, MADV_HUGEPAGE);  // Only a hint: small pages serve too.
  return block;
}

}  // namespace

size_t ControlGroupLimit(const std::string& membership, const std::string& root) {
  size_t limit = SIZE_MAX;
  std::ifstream lines(membership);
  std::string hierarchy, controllers, group;
  while (getline(lines, hierarchy, ':') && getline(lines, controllers, ':') && getline(lines, group)) {
    if (controllers.empty()) {
      limit = std::min(limit, TightestLimit(root, group, "memory.max"));
    } else if (("," + controllers + ",").find(",memory,") != std::string::npos) {
      limit = std::min(limit, TightestLimit(root + "/memory", group, "memory.limit_in_bytes"));
    }
  }
  return limit;
}

size_t HostMemoryBytes() {
  static const size_t available =
      std::min(sysconf(_SC_PHYS_PAGES) * PageBytes(), ControlGroupLimit("/proc/self/cgroup", "/sys/fs/cgroup"));
  rlimit address_space{};
  return getrlimit(RLIMIT_AS, &address_space) == 0 ? std::min<size_t>(available, address_space.rlim_cur) : available;
}

void* AllocateHostMemory(size_t bytes) {
  void* memory = nullptr;
  if (bytes < kHugePageBytes) {
    if (posix_memalign(&memory, kAlignment, bytes) != 0) memory = nullptr;
  } else if (bytes <= HostMemoryBytes()) {
    memory = MapHugePages(bytes);
  }
  if (memory == nullptr) {
    Fail(Code::kResourceExhausted, "cannot allocate ", bytes, " bytes, of ", HostMemoryBytes(),
         " in all; use a smaller batch or model");
  }
  return memory;
}

void FreeHostMemory(void* memory, size_t bytes) {
  if (bytes < kHugePageBytes) {
    std::free(memory);
  } else {
    munmap(memory, bytes);
  }
}

}  // namespace tandem::devices
