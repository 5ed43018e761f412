// Reference counting that works across the C ABI. An implementation detail of Tensor, Attr and Module.
#ifndef TANDEM_OWNER_H_
#define TANDEM_OWNER_H_

#include <atomic>
#include <cstdint>
#include <utility>

#include "tandem/c/base.h"

namespace tandem::internal {

// A base for heap objects that delete themselves. The creator holds the first reference.
class Counted : public TdmOwner {
 public:
  Counted() : TdmOwner{&Retain, &Release} {}
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  virtual ~Counted() = default;

 private:
  static void Retain(TdmOwner* self) { static_cast<Counted&>(*self).count_.fetch_add(1, std::memory_order_relaxed); }
  static void Release(TdmOwner* self) {
    auto& counted = static_cast<Counted&>(*self);
    if (counted.count_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete &counted;
  }

  std::atomic<int64_t> count_{1};
};

template <class T>
struct Box final : Counted {
  explicit Box(T boxed) : value(std::move(boxed)) {}
  T value;
};

// One reference to a TdmOwner, or none.
class Reference {
 public:
  Reference() = default;
  static Reference Adopt(TdmOwner* owner) {
    Reference reference;
    reference.owner_ = owner;
    return reference;
  }
  static Reference Share(TdmOwner* owner) {
    if (owner != nullptr) owner->retain(owner);
    return Adopt(owner);
  }
  Reference(const Reference& other) : Reference(Share(other.owner_)) {}
  Reference(Reference&& other) noexcept : owner_(other.Detach()) {}
  Reference& operator=(Reference other) noexcept {
    std::swap(owner_, other.owner_);
    return *this;
  }
  ~Reference() {
    if (owner_ != nullptr) owner_->release(owner_);
  }

  TdmOwner* get() const { return owner_; }
  TdmOwner* Detach() { return std::exchange(owner_, nullptr); }

 private:
  TdmOwner* owner_ = nullptr;
};

}  // namespace tandem::internal

#endif  // TANDEM_OWNER_H_
