// What goes from process to process. They are bytes, not attributes, since equal calls are told by their bytes.
#ifndef TESTING_STATIC_CHECK_WIRE_H_
#define TESTING_STATIC_CHECK_WIRE_H_

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "testing/static_check/trace.h"

namespace tandem::static_check {

template <class Stream>
void VisitFields(Stream& stream, Part& p) {
  stream(p.dtype, p.count, p.peer, p.outgoing, p.name, p.origins, p.origin_names);
}

template <class Stream>
void VisitFields(Stream& stream, Call& c) {
  stream(c.op, c.place, c.settings, c.is_pairwise, c.is_foreign, c.parts);
}

template <class Stream>
void VisitFields(Stream& stream, Groups::Group& g) {
  stream(g.ranks, g.key);
}

class Writer {
 public:
  template <class... Fields>
  Writer& operator()(const Fields&... fields) {
    (Put(fields), ...);
    return *this;
  }
  const std::string& bytes() const { return bytes_; }

 private:
  template <class T>
  void Put(const T& field) {
    if constexpr (std::is_scalar_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&field), sizeof field);
    } else if constexpr (std::is_same_v<T, std::string>) {
      Put(field.size());
      bytes_ += field;
    } else if constexpr (internal::IsVector<T>::value) {
      Put(field.size());
      for (const auto& item : field) Put(item);
    } else {
      VisitFields(*this, const_cast<T&>(field));
    }
  }

  std::string bytes_;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  template <class... Fields>
  void operator()(Fields&... fields) {
    ((fields = Get<Fields>()), ...);
  }

  // A string can also be read as a std::string_view.
  template <class T>
  T Get() {
    T field{};
    if constexpr (std::is_scalar_v<T>) {
      std::memcpy(&field, Take(sizeof field).data(), sizeof field);
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      field = Take(Get<size_t>());
    } else if constexpr (internal::IsVector<T>::value) {
      field.resize(Get<size_t>());
      for (auto& item : field) (*this)(item);
    } else {
      VisitFields(*this, field);
    }
    return field;
  }

 private:
  std::string_view Take(size_t size) {
    Require(size <= rest_.size(), "a record from a compiling process is cut short");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace tandem::static_check

#endif  // TESTING_STATIC_CHECK_WIRE_H_
