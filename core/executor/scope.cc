#include "core/executor/scope.h"

#include "core/base/suggest.h"

namespace tandem::core {
namespace {

Tensor CopyOf(const Tensor& tensor) {
  Tensor copy(tensor.type());
  if (copy.bytes() > 0) std::memcpy(copy.raw(), tensor.raw(), copy.bytes());
  return copy;
}

Tensor Download(const Scope::Variable& variable) {
  Tensor tensor(variable.type);
  variable.buffer.device()->CopyNow(TDM_DEVICE_TO_HOST, tensor.raw(), variable.buffer.address(), tensor.bytes());
  return tensor;
}

}  // namespace

void Scope::Variable::RequireReadable(const std::string& name, const Type& wanted) const {
  if (!is_set) Fail(Code::kFailedPrecondition, "the variable '", name, "' has no value; run the startup program first");
  if (type != wanted) {
    Fail(Code::kFailedPrecondition, "the variable '", name, "' has type ", type,
         " in the scope, but the program needs ", wanted, "; run both programs of one compiled module");
  }
}

void Scope::Variable::MoveTo(const std::shared_ptr<Device>& device) {
  if (buffer.device() == device.get()) return;
  const Tensor value = buffer.device() == nullptr ? staged : Download(*this);
  Buffer moved(device, value.bytes());
  device->CopyNow(TDM_HOST_TO_DEVICE, moved.address(), value.raw(), value.bytes());
  buffer = std::move(moved);
  staged = {};
}

Scope::Scope() {
  static std::atomic<uint64_t> count = 0;
  id_ = ++count;
}

std::vector<std::string> Scope::Names() const {
  std::vector<std::string> names;
  for (const auto& [name, variable] : variables_) {
    if (variable.is_set) names.push_back(name);
  }
  return names;
}

Tensor Scope::Get(const std::string& name) const {
  const auto found = variables_.find(name);
  if (found == variables_.end() || !found->second.is_set) {
    Fail(Code::kNotFound, "the scope has no variable '", name, "'", Suggest(name, Names()));
  }
  return found->second.buffer.device() == nullptr ? CopyOf(found->second.staged) : Download(found->second);
}

void Scope::Set(const std::string& name, const Tensor& tensor) {
  variables_[name] = {true, tensor.type(), {}, CopyOf(tensor)};
}

}  // namespace tandem::core
