#include "core/registry/options.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/base/suggest.h"

namespace tandem::core {
namespace {

// None if `text` is not of that kind.
Attr ParseValue(Attr::Kind kind, std::string_view text) {
  bool flag = false;
  int64_t integer = 0;
  double real = 0;
  if (kind == Attr::Kind::kString) return text;
  if (kind == Attr::Kind::kBool && absl::SimpleAtob(text, &flag)) return flag;
  if (kind == Attr::Kind::kInt && absl::SimpleAtoi(text, &integer)) return integer;
  if (kind == Attr::Kind::kFloat && absl::SimpleAtod(text, &real) && !std::isnan(real)) return real;
  return {};
}

// A comma inside a string, as in text=a,b.txt or optimizer=sgd:lr=0.1,momentum=0.9, does not end its option.
std::vector<std::string> SplitOptions(std::string_view text, const Attrs& defaults) {
  const auto kind_of = [&](std::string_view item) {
    return defaults.attr(absl::StripAsciiWhitespace(item.substr(0, item.find('=')))).kind();
  };
  std::vector<std::string> items;
  for (const std::string_view part : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const bool follows_string = !items.empty() && kind_of(items.back()) == Attr::Kind::kString;
    if (follows_string && kind_of(part) == Attr::Kind::kNone &&
        (!absl::StrContains(part, '=') || absl::StrContains(items.back(), ':'))) {
      items.back() += Str(",", part);
    } else {
      items.emplace_back(part);
    }
  }
  return items;
}

}  // namespace

Attrs ParseOptions(std::string_view subject, std::span<const TdmOption> declared, std::string_view text) {
  Attrs values;
  std::vector<std::string> names;
  for (const TdmOption& option : declared) {
    values.set(option.name, Attr::FromC(option.default_value));
    names.emplace_back(option.name);
  }
  Attrs given;
  for (const std::string_view item : SplitOptions(text, values)) {
    const size_t equals = item.find('=');
    const std::string name(absl::StripAsciiWhitespace(item.substr(0, equals)));
    const Attr::Kind kind = values.attr(name).kind();
    if (kind == Attr::Kind::kNone) {
      Fail(Code::kInvalidArgument, subject, " has no option '", name, "'", Suggest(name, names));
    }
    Require(!given.has(name.c_str()), "the option '", name, "' of ", subject, " is given twice");
    given.set(name, true);
    Require(equals != std::string_view::npos || kind == Attr::Kind::kBool, "the option '", name, "' of ", subject,
            " needs a value: ", name, "=...");
    const std::string_view spelt = equals == std::string_view::npos ? "true" : item.substr(equals + 1);
    const Attr value = ParseValue(kind, spelt);
    Require(!value.is_none(), "the option '", name, "' of ", subject, " takes ", Attr::KindName(kind), ", not '", spelt,
            "'");
    values.set(name, value);
  }
  return values;
}

}  // namespace tandem::core
