// The values of variables.
#ifndef CORE_EXECUTOR_SCOPE_H_
#define CORE_EXECUTOR_SCOPE_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/device/device.h"

namespace tandem::core {

class Scope {
 public:
  struct Variable {
    bool is_set = false;
    Type type;
    // The value is in `buffer` if that has a device, and otherwise in `staged`, until a run needs it on a device.
    Buffer buffer;
    Tensor staged;

    // Throws FailedPrecondition unless it holds a value of this type.
    void RequireReadable(const std::string& name, const Type& wanted) const;
    void MoveTo(const std::shared_ptr<Device>& device);
  };

  Scope();

  // Never another scope's.
  uint64_t id() const { return id_; }
  // Adds it, unset, if it is new. The reference lasts as long as the scope.
  Variable& Slot(const std::string& name) { return variables_[name]; }

  std::vector<std::string> Names() const;
  Tensor Get(const std::string& name) const;
  void Set(const std::string& name, const Tensor& tensor);

 private:
  uint64_t id_;
  std::map<std::string, Variable> variables_;
};

}  // namespace tandem::core

#endif  // CORE_EXECUTOR_SCOPE_H_
