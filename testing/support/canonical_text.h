// What a text-IR test compares.
#ifndef TESTING_SUPPORT_CANONICAL_TEXT_H_
#define TESTING_SUPPORT_CANONICAL_TEXT_H_

#include <map>
#include <string>

#include "tandem/ir.h"

namespace tandem {

// The variables and programs alone, with values named by their positions, attributes sorted, and no `loc` or `scope`.
inline std::string CanonicalText(const Module& module) {
  const Module copy = module.Clone();
  for (const auto& [name, value] : copy.attrs()) copy.set(name.c_str(), {});
  for (const Program program : copy.programs()) {
    Values values;
    for (const Op op : program.ops()) {
      const Attrs attrs = op.attrs();
      const std::map<std::string, Attr> sorted(attrs.begin(), attrs.end());
      for (const auto& [name, value] : sorted) op.set(name.c_str(), {});
      for (const auto& [name, value] : sorted) {
        if (name != "loc" && name != "scope") op.set(name.c_str(), value);
      }
      // Unnamed first, as another value may have the name that this one is to get.
      for (const Value result : op.results()) values.push_back(result.Named(""));
    }
    for (size_t i = 0; i < values.size(); ++i) values[i].Named(Str("v.", i));
  }
  return copy.ToText();
}

}  // namespace tandem

#endif  // TESTING_SUPPORT_CANONICAL_TEXT_H_
