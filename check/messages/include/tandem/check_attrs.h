// Turns the checker's messages into the dictionaries that cross its C ABI, and back.
#ifndef TANDEM_CHECK_ATTRS_H_
#define TANDEM_CHECK_ATTRS_H_

#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "tandem/attr.h"

namespace tandem::internal {

template <class T, class = void>
inline constexpr bool kIsMessage = false;
template <class T>
inline constexpr bool kIsMessage<T, std::void_t<decltype(T::kMessageName)>> = true;
template <class T>
inline constexpr bool kIsOptional = false;
template <class T>
inline constexpr bool kIsOptional<std::optional<T>> = true;
using Counts = std::map<std::string, int64_t>;

// An enumerator becomes its number, and an empty optional is left out.
template <class T>
Attr MessageToAttr(const T& value) {
  if constexpr (kIsMessage<T>) {
    Attrs fields;
    T::VisitFields(value, [&](const char* name, const auto& field) { fields.set(name, MessageToAttr(field)); });
    return fields;
  } else if constexpr (kIsOptional<T>) {
    return value ? MessageToAttr(*value) : Attr();
  } else if constexpr (IsVector<T>::value) {
    std::vector<Attr> items;
    items.reserve(value.size());
    for (const auto& item : value) items.push_back(MessageToAttr(item));
    return items;
  } else if constexpr (std::is_same_v<T, Counts>) {
    return Attrs(std::vector<Attrs::Entry>(value.begin(), value.end()));
  } else {
    return static_cast<const std::conditional_t<std::is_enum_v<T>, int, T>>(value);
  }
}

// A field that the dictionary lacks keeps its default, and an entry that is no field is ignored.
template <class T>
T MessageFromAttr(const Attr& attr) {
  T value{};
  if constexpr (kIsMessage<T>) {
    const Attrs fields = attr.AsDict();
    T::VisitFields(value, [&](const char* name, auto& field) {
      if (fields.has(name)) field = MessageFromAttr<std::decay_t<decltype(field)>>(fields.attr(name));
    });
  } else if constexpr (kIsOptional<T>) {
    if (!attr.is_none()) value = MessageFromAttr<typename T::value_type>(attr);
  } else if constexpr (IsVector<T>::value) {
    for (const Attr& item : attr.AsList()) value.push_back(MessageFromAttr<typename T::value_type>(item));
  } else if constexpr (std::is_same_v<T, Counts>) {
    for (const auto& [name, count] : attr.AsDict()) value[name] = count.AsInt();
  } else {
    value = static_cast<T>(attr.As<std::conditional_t<std::is_enum_v<T>, int, T>>());
  }
  return value;
}

}  // namespace tandem::internal

#endif  // TANDEM_CHECK_ATTRS_H_
