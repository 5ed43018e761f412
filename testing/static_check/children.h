// Forked copies of this process, in which a pass may crash or hang and harm nothing.
#ifndef TESTING_STATIC_CHECK_CHILDREN_H_
#define TESTING_STATIC_CHECK_CHILDREN_H_

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace tandem::static_check {

struct ChildOptions {
  // Seconds that a child may go without sending a record; 0 for no limit.
  double timeout = 0;
  bool show_output = false;
  std::function<void(std::string_view record)> on_record;
  // For a child that did not end with status 0. `how` completes "it ...". No further child is started.
  std::function<void(size_t index, const std::string& how)> on_failure;
};

// Forks `count` children, as many at a time as there are cores. Like fork, it returns in each of them, with its index.
// In the caller it returns nothing, once all have ended. A child dies with its parent, and may have children in turn.
std::optional<size_t> ForkChildren(size_t count, const ChildOptions& options);

// For a child.
void SendToParent(std::string_view record);
[[noreturn]] void EndChild(bool ok);

}  // namespace tandem::static_check

#endif  // TESTING_STATIC_CHECK_CHILDREN_H_
