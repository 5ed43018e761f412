// What a text-IR test compares.
#ifndef CHECK_REPORT_CANONICAL_TEXT_H_
#define CHECK_REPORT_CANONICAL_TEXT_H_

#include <map>
#include <string>

#include "tandem/ir.h"

namespace tandem {

// The variables and programs alone, with values named by their positions, attributes sorted, and no `loc`, `scope` or
// `reason`.
inline std::string CanonicalText(const Module& module) {
  const Module copy = module.Clone();
  for (const auto& [name, value] : copy.attrs()) copy.set(name.c_str(), {});
  for (const Program program : copy.programs()) {
    Values values;
    std::map<std::string, Attr> new_names;
    for (const Op op : program.ops()) {
      for (const Value result : op.results()) {
        new_names[result.name()] = Str("v.", values.size());
        values.push_back(result);
      }
    }
    // Unnamed first, as another value may have the name that this one is to get.
    for (const Value value : values) value.Named("");
    for (size_t i = 0; i < values.size(); ++i) values[i].Named(Str("v.", i));
    for (const Op op : program.ops()) {
      const Attrs attrs = op.attrs();
      std::map<std::string, Attr> sorted(attrs.begin(), attrs.end());
      for (const auto& [name, value] : sorted) op.set(name.c_str(), {});
      for (const char* name : {"loc", "scope", "reason"}) sorted.erase(name);
      // It is dropped if the value that it names is gone.
      if (sorted.count("forward") != 0) sorted["forward"] = new_names[sorted["forward"].AsString()];
      for (const auto& [name, value] : sorted) op.set(name.c_str(), value);
    }
  }
  return copy.ToText();
}

}  // namespace tandem

#endif  // CHECK_REPORT_CANONICAL_TEXT_H_
