// JSON as attributes, so that only one file includes the JSON library.
#ifndef IO_JSON_H_
#define IO_JSON_H_

#include <string>
#include <string_view>

#include "tandem/attr.h"

namespace tandem::io {

// None, NaN and the infinities become null. A negative `indent` gives one line.
std::string ToJson(const Attr& value, int indent = -1);

// Objects come back sorted by key, and without their nulls.
Attr FromJson(std::string_view text);

}  // namespace tandem::io

#endif  // IO_JSON_H_
