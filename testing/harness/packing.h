// Results as attributes, so that they can pass between processes. A struct joins in with an overload of Fields.
#ifndef TESTING_HARNESS_PACKING_H_
#define TESTING_HARNESS_PACKING_H_

#include <tuple>
#include <type_traits>
#include <vector>

#include "testing/harness/results.h"

namespace tandem::harness {

inline auto Fields(Tolerance& t) { return std::tie(t.rtol, t.atol, t.equal_nan); }
inline auto Fields(LaunchResult& r) {
  return std::tie(r.ok, r.message, r.failed_rank, r.code, r.bad_input, r.failed_step, r.phase, r.signal);
}
inline auto Fields(RunResult& r) {
  return std::tie(static_cast<LaunchResult&>(r), r.seed, r.step_seconds, r.peak_rss_bytes, r.scalars, r.outputs,
                  r.rank_outputs, r.variables);
}
inline auto Fields(Blame& b) {
  return std::tie(b.pass, b.op, b.tensor, b.rank, b.step, b.location, b.scope, b.element, b.off, b.on, b.ir_before,
                  b.ir_after);
}
inline auto Fields(ErrorPoint& p) { return std::tie(p.name, p.op, p.rank, p.step, p.error, p.bound, p.test); }
inline auto Fields(Cost& c) {
  return std::tie(c.ops, c.collectives, c.bytes_sent, c.peak_bytes, c.step_seconds, c.op_counts);
}
inline auto Fields(Reproduction& r) { return std::tie(r.folder, r.ops, r.smallest, r.smallest_ops, r.smallest_ranks); }
inline auto Fields(CheckResult& r) {
  return std::tie(r.verdict, r.message, r.seed, r.bit_exact, r.blame, r.rule, r.margin, r.unsharded, r.by_step, r.by_op,
                  r.notes, r.changed_passes, r.off, r.on, r.unmet, r.reproduction, r.ir_before, r.ir_after,
                  r.timeline_off, r.timeline_on);
}

template <class T>
concept HasFields = requires(T& value) { Fields(value); };
template <class T>
concept IsOptional = requires(T& value) { value.has_value(); };
template <class T>
concept IsMap = requires { typename T::mapped_type; };

template <class T>
Attr Pack(const T& value) {
  std::vector<Attr> items;
  if constexpr (HasFields<T>) {
    std::apply([&](const auto&... fields) { (items.push_back(Pack(fields)), ...); }, Fields(const_cast<T&>(value)));
  } else if constexpr (IsOptional<T>) {
    if (value) items.push_back(Pack(*value));
  } else if constexpr (IsMap<T>) {
    for (const auto& [key, mapped] : value) items.insert(items.end(), {Pack(key), Pack(mapped)});
  } else if constexpr (internal::IsVector<T>::value) {
    for (const auto& item : value) items.push_back(Pack(item));
  } else {
    return static_cast<std::conditional_t<std::is_enum_v<T>, int, T>>(value);
  }
  return items;
}

template <class T>
T Unpack(const Attr& packed) {
  T value{};
  if constexpr (HasFields<T>) {
    const std::vector<Attr> items = packed.AsList();
    size_t next = 0;
    std::apply([&]<class... Field>(Field&... fields) { ((fields = Unpack<Field>(items.at(next++))), ...); },
               Fields(value));
  } else if constexpr (IsOptional<T>) {
    for (const Attr& item : packed.AsList()) value = Unpack<typename T::value_type>(item);
  } else if constexpr (IsMap<T>) {
    const std::vector<Attr> items = packed.AsList();
    for (size_t i = 0; i < items.size(); i += 2) {
      value[Unpack<typename T::key_type>(items[i])] = Unpack<typename T::mapped_type>(items[i + 1]);
    }
  } else if constexpr (internal::IsVector<T>::value) {
    for (const Attr& item : packed.AsList()) value.push_back(Unpack<typename T::value_type>(item));
  } else {
    value = static_cast<T>(packed.As<std::conditional_t<std::is_enum_v<T>, int, T>>());
  }
  return value;
}

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_PACKING_H_
