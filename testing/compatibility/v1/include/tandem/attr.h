// Attributes: the immutable, cheaply copied values that annotate the IR and carry options.
#ifndef TANDEM_ATTR_H_
#define TANDEM_ATTR_H_

#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tandem/owner.h"
#include "tandem/tensor.h"

namespace tandem {

class Attrs;

// The As... accessors throw InvalidArgument on another kind; only an int also reads as a float.
class Attr {
 public:
  // In the order of TDM_ATTR_NONE to TDM_ATTR_PROGRAM.
  enum class Kind : int32_t { kNone, kBool, kInt, kFloat, kString, kList, kDict, kTensor, kSharding, kProgram };

  Attr() = default;
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Attr(T number) {
    if constexpr (std::is_floating_point_v<T>) {
      view_.kind = TDM_ATTR_FLOAT;
      view_.as.real = number;
    } else {
      view_.kind = std::is_same_v<T, bool> ? TDM_ATTR_BOOL : TDM_ATTR_INT;
      view_.as.integer = static_cast<int64_t>(number);
    }
  }
  Attr(std::string text) {
    const std::string& kept = Keep(TDM_ATTR_STRING, std::move(text));
    view_.as.string = kept.c_str();
    view_.count = static_cast<int64_t>(kept.size());
  }
  Attr(std::string_view text) : Attr(std::string(text)) {}
  Attr(const char* text) : Attr(std::string(text)) {}
  // Stored as its name.
  Attr(DType dtype) : Attr(ToString(dtype)) {}
  Attr(Tensor tensor) {
    auto& kept = Keep(TDM_ATTR_TENSOR, std::make_pair(std::move(tensor), DLTensor{}));
    kept.second = kept.first.ToDLPack();
    view_.as.tensor = &kept.second;
  }
  template <class T>
  Attr(const std::vector<T>& items) : Attr(Sequence(Kind::kList, std::vector<Attr>(items.begin(), items.end()))) {}
  Attr(Attrs entries);

  Attr(const Attr& other) : view_(other.view_) {
    if (view_.owner != nullptr) view_.owner->retain(view_.owner);
  }
  Attr(Attr&& other) noexcept : view_(other.Detach()) {}
  Attr& operator=(Attr other) noexcept {
    std::swap(view_, other.view_);
    return *this;
  }
  ~Attr() {
    if (view_.owner != nullptr) view_.owner->release(view_.owner);
  }

  // A list, or the parts of a sharding.
  static Attr Sequence(Kind kind, std::vector<Attr> items) {
    static_assert(sizeof(Attr) == sizeof(TdmAttr), "an array of Attr is read as an array of TdmAttr");
    Attr attr;
    const std::vector<Attr>& kept = attr.Keep(static_cast<int32_t>(kind), std::move(items));
    attr.view_.as.items = reinterpret_cast<const TdmAttr*>(kept.data());
    attr.view_.count = static_cast<int64_t>(kept.size());
    return attr;
  }

  Kind kind() const { return static_cast<Kind>(view_.kind); }
  bool is_none() const { return kind() == Kind::kNone; }

  bool AsBool() const { return Expect(Kind::kBool).as.integer != 0; }
  int64_t AsInt() const { return Expect(Kind::kInt).as.integer; }
  double AsFloat() const {
    return kind() == Kind::kInt ? static_cast<double>(view_.as.integer) : Expect(Kind::kFloat).as.real;
  }
  std::string AsString() const { return {Expect(Kind::kString).as.string, static_cast<size_t>(view_.count)}; }
  Tensor AsTensor() const { return Tensor::FromDLPack(*Expect(Kind::kTensor).as.tensor, view_.owner); }
  // The items of a list, or the parts of a sharding.
  std::vector<Attr> AsList() const {
    if (kind() != Kind::kSharding) Expect(Kind::kList);
    std::vector<Attr> items;
    items.reserve(view_.count);
    for (int64_t i = 0; i < view_.count; ++i) items.push_back(FromC(view_.as.items[i]));
    return items;
  }
  Attrs AsDict() const;

  // T is any type above, a DType, or a std::vector of such.
  template <class T>
  T As() const;

  // Borrowed from this object.
  TdmAttr c() const { return view_; }
  // Hands this object's reference to a C caller.
  TdmAttr Detach() { return std::exchange(view_, TdmAttr{}); }
  // Keeps a borrowed value.
  static Attr FromC(const TdmAttr& borrowed);
  // Takes over a value that a C function wrote through an out pointer.
  static Attr Adopt(const TdmAttr& owned) {
    const auto reference = internal::Reference::Adopt(owned.owner);
    return FromC(owned);
  }

  // Floats and tensors compare by their bits, and programs by their address.
  friend bool operator==(const Attr& a, const Attr& b) { return Equal(a, b); }
  friend bool operator!=(const Attr& a, const Attr& b) { return !Equal(a, b); }

  static const char* KindName(Kind kind) {
    constexpr const char* kNames[] = {"nothing", "a bool",       "an integer", "a number",   "a string",
                                      "a list",  "a dictionary", "a tensor",   "a sharding", "a program"};
    return kNames[static_cast<int>(kind)];
  }

 private:
  template <class T>
  T& Keep(int32_t kind, T value) {
    auto* box = new internal::Box<T>(std::move(value));
    view_.kind = kind;
    view_.owner = box;
    return box->value;
  }

  const TdmAttr& Expect(Kind wanted) const {
    if (kind() != wanted) Fail(Code::kInvalidArgument, "expected ", KindName(wanted), ", but got ", KindName(kind()));
    return view_;
  }

  static bool Equal(const Attr& a, const Attr& b);

  TdmAttr view_{};
};

// Typed look-ups by name, for a class that has `Attr attr(name)`. Errors name the attribute.
template <class Holder>
class AttrReader {
 public:
  bool has(const char* name) const { return !Find(name).is_none(); }

  template <class T>
  T get(const char* name) const {
    const Attr value = Find(name);
    Require(!value.is_none(), "'", name, "' is missing");
    return Convert<T>(name, value);
  }

  template <class T>
  T get(const char* name, T fallback) const {
    const Attr value = Find(name);
    return value.is_none() ? std::move(fallback) : Convert<T>(name, value);
  }

 private:
  Attr Find(const char* name) const { return static_cast<const Holder*>(this)->attr(name); }

  template <class T>
  static T Convert(const char* name, const Attr& value) {
    try {
      return value.As<T>();
    } catch (const Error& error) {
      Fail(error.code(), "'", name, "': ", error.what());
    }
  }
};

// A dictionary that keeps its order. Look-ups are linear.
class Attrs : public AttrReader<Attrs> {
 public:
  using Entry = std::pair<std::string, Attr>;

  Attrs() = default;
  Attrs(std::initializer_list<Entry> entries) {
    for (const Entry& entry : entries) set(entry.first, entry.second);
  }
  // The names must be distinct.
  explicit Attrs(std::vector<Entry> entries) : entries_(std::move(entries)) {}

  // None if absent.
  Attr attr(std::string_view name) const {
    for (const Entry& entry : entries_) {
      if (entry.first == name) return entry.second;
    }
    return {};
  }

  // Setting none removes the name.
  void set(std::string_view name, Attr value) {
    auto entry = entries_.begin();
    while (entry != entries_.end() && entry->first != name) ++entry;
    if (entry == entries_.end()) {
      if (!value.is_none()) entries_.emplace_back(name, std::move(value));
    } else if (value.is_none()) {
      entries_.erase(entry);
    } else {
      entry->second = std::move(value);
    }
  }

  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  std::vector<Entry>::const_iterator begin() const { return entries_.begin(); }
  std::vector<Entry>::const_iterator end() const { return entries_.end(); }

  // Ignores the order.
  friend bool operator==(const Attrs& a, const Attrs& b) {
    if (a.size() != b.size()) return false;
    for (const Entry& entry : a) {
      if (b.attr(entry.first) != entry.second) return false;
    }
    return true;
  }
  friend bool operator!=(const Attrs& a, const Attrs& b) { return !(a == b); }

 private:
  std::vector<Entry> entries_;
};

inline Attr::Attr(Attrs entries) {
  auto& kept = Keep(TDM_ATTR_DICT, std::make_pair(std::move(entries), std::vector<TdmNamedAttr>()));
  kept.second.reserve(kept.first.size());
  for (const Attrs::Entry& entry : kept.first) kept.second.push_back({entry.first.c_str(), entry.second.c()});
  view_.as.entries = kept.second.data();
  view_.count = static_cast<int64_t>(kept.second.size());
}

inline Attrs Attr::AsDict() const {
  Expect(Kind::kDict);
  std::vector<Attrs::Entry> entries;
  entries.reserve(view_.count);
  for (int64_t i = 0; i < view_.count; ++i) {
    entries.emplace_back(view_.as.entries[i].name, FromC(view_.as.entries[i].value));
  }
  return Attrs(std::move(entries));
}

template <class T>
T Attr::As() const {
  if constexpr (std::is_same_v<T, Attr>) {
    return *this;
  } else if constexpr (std::is_same_v<T, bool>) {
    return AsBool();
  } else if constexpr (std::is_integral_v<T>) {
    const auto narrow = static_cast<T>(AsInt());
    Require(static_cast<int64_t>(narrow) == AsInt(), AsInt(), " is out of range");
    return narrow;
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(AsFloat());
  } else if constexpr (std::is_same_v<T, std::string>) {
    return AsString();
  } else if constexpr (std::is_same_v<T, DType>) {
    return ParseDType(AsString());
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return AsTensor();
  } else if constexpr (std::is_same_v<T, Attrs>) {
    return AsDict();
  } else if constexpr (internal::IsVector<T>::value) {
    Expect(Kind::kList);
    T items;
    items.reserve(view_.count);
    for (int64_t i = 0; i < view_.count; ++i) items.push_back(FromC(view_.as.items[i]).As<typename T::value_type>());
    return items;
  } else {
    return T::FromAttr(*this);
  }
}

inline Attr Attr::FromC(const TdmAttr& borrowed) {
  Require(borrowed.kind >= TDM_ATTR_NONE && borrowed.kind <= TDM_ATTR_PROGRAM, "unknown attribute kind ",
          borrowed.kind);
  Attr attr;
  attr.view_ = borrowed;
  if (borrowed.kind == TDM_ATTR_PROGRAM && borrowed.owner == nullptr) {
    attr.view_.owner = Api().module_owner(borrowed.as.module);
  }
  if (attr.view_.owner != nullptr) {
    attr.view_.owner->retain(attr.view_.owner);
    return attr;
  }
  // clang-format off
  switch (attr.kind()) {
    case Kind::kString: return attr.AsString();
    case Kind::kList:
    case Kind::kSharding: return Sequence(attr.kind(), attr.AsList());
    case Kind::kDict: return attr.AsDict();
    case Kind::kTensor: return attr.AsTensor();
    default: return attr;
  }
  // clang-format on
}

inline bool Attr::Equal(const Attr& a, const Attr& b) {
  if (a.kind() != b.kind()) return false;
  // clang-format off
  switch (a.kind()) {
    case Kind::kNone: return true;
    case Kind::kFloat: return internal::BitCast<int64_t>(a.AsFloat()) == internal::BitCast<int64_t>(b.AsFloat());
    case Kind::kString: return a.AsString() == b.AsString();
    case Kind::kList:
    case Kind::kSharding: return a.AsList() == b.AsList();
    case Kind::kDict: return a.AsDict() == b.AsDict();
    case Kind::kTensor: return a.AsTensor() == b.AsTensor();
    case Kind::kProgram: return a.view_.as.module == b.view_.as.module;
    default: return a.view_.as.integer == b.view_.as.integer;
  }
  // clang-format on
}

}  // namespace tandem

#endif  // TANDEM_ATTR_H_
