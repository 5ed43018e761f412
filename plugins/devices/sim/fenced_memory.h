// Memory that host code cannot touch.
#ifndef PLUGINS_DEVICES_SIM_FENCED_MEMORY_H_
#define PLUGINS_DEVICES_SIM_FENCED_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>

namespace tandem::devices {

// Each block is known by an address in an inaccessible range, and has its bytes elsewhere. Thread-safe.
class FencedMemory {
 public:
  FencedMemory() = default;
  FencedMemory(const FencedMemory&) = delete;
  FencedMemory& operator=(const FencedMemory&) = delete;
  ~FencedMemory();

  // Every bit of a fresh block is set, which reads as NaN in each floating-point type. Throws ResourceExhausted.
  void* Allocate(size_t bytes);
  void Free(void* address);

  // Where the `bytes` bytes from `address` on really are. Null unless they lie within one block.
  void* Translate(const void* address, size_t bytes) const;

 private:
  struct Block {
    char* storage;
    size_t bytes;
  };

  mutable std::mutex mutex_;
  std::map<uintptr_t, Block> blocks_;
};

}  // namespace tandem::devices

#endif  // PLUGINS_DEVICES_SIM_FENCED_MEMORY_H_
