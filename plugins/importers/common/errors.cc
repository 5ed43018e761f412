#include "plugins/importers/common/errors.h"

#include <algorithm>

#include "tandem/error.h"

namespace tandem::importers {

void At(std::string place, const std::function<void()>& work) {
  // A NUL in a name would end the message.
  std::ranges::replace(place, '\0', '?');
  try {
    work();
  } catch (const Error& error) {
    Fail(error.code(), place, ": ", error.what());
  } catch (const std::bad_alloc&) {
    Fail(Code::kResourceExhausted, place, ": out of memory");
  } catch (const std::exception& error) {
    Fail(Code::kInvalidArgument, place, ": ", error.what());
  }
}

void UnsupportedOps::Add(const std::string& op, const std::string& node) {
  ++uses_.try_emplace(op, 0, node).first->second.count;
}

void UnsupportedOps::Throw(const std::string& remedy) const {
  std::string list;
  for (const auto& [op, uses] : uses_) {
    list += Str("\n  ", op, ": ", uses.count, uses.count == 1 ? " node, " : " nodes, such as ", uses.first);
  }
  Fail(Code::kUnimplemented, "the model has unsupported ops:", list, "\n", remedy);
}

}  // namespace tandem::importers
