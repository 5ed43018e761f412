// Replaying a stretch of kernels from a graph, on a device that has them.
#ifndef CORE_EXECUTOR_REPLAY_H_
#define CORE_EXECUTOR_REPLAY_H_

#include <algorithm>
#include <list>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/device/device.h"

namespace tandem::core {

// A graph holds its addresses, and those of a variable that is not updated in place alternate. So there is a graph for
// each set of addresses, recorded when that set comes a second time. By then every kernel has run once.
class Replay {
 public:
  // `addresses` are all those that the nodes' launches point to.
  Replay(Device& device, std::vector<TdmGraphNode> nodes, std::span<void* const> addresses)
      : device_(&device), nodes_(std::move(nodes)), addresses_(addresses) {}

  int size() const { return static_cast<int>(nodes_.size()); }

  // The graph for the current addresses, or null if the kernels are to be launched one by one.
  void* Graph() {
    if (is_refused_) return nullptr;
    const auto known = std::ranges::find_if(
        variants_, [&](const Variant& variant) { return std::ranges::equal(variant.addresses, addresses_); });
    if (known == variants_.end()) {
      if (variants_.size() == kMaxVariants) variants_.pop_back();
      variants_.push_front({{addresses_.begin(), addresses_.end()}, nullptr});
      return nullptr;
    }
    variants_.splice(variants_.begin(), variants_, known);
    try {
      if (!known->graph) known->graph = device_->CreateGraph(nodes_);
    } catch (const Error& error) {
      TANDEM_LOG(TDM_LOG_WARNING, "Launching ", size(), " kernels one by one, as their graph failed: ", error.what());
      is_refused_ = true;
    }
    return known->graph.get();
  }

 private:
  struct Variant {
    std::vector<void*> addresses;
    std::shared_ptr<void> graph;
  };
  static constexpr size_t kMaxVariants = 4;

  Device* device_;
  std::vector<TdmGraphNode> nodes_;
  std::span<void* const> addresses_;
  // Most recently used first.
  std::list<Variant> variants_;
  bool is_refused_ = false;
};

}  // namespace tandem::core

#endif  // CORE_EXECUTOR_REPLAY_H_
