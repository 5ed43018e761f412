#include "testing/files/json.h"

#include <nlohmann/json.hpp>

namespace tandem::files {
namespace {

using Json = nlohmann::json;

Json Convert(const Attr& value) {
  Json json;
  if (value.kind() == Attr::Kind::kBool) json = value.AsBool();
  if (value.kind() == Attr::Kind::kInt) json = value.AsInt();
  if (value.kind() == Attr::Kind::kFloat) json = value.AsFloat();
  if (value.kind() == Attr::Kind::kString) json = value.AsString();
  if (value.kind() == Attr::Kind::kList) {
    json = Json::array();
    for (const Attr& item : value.AsList()) json.push_back(Convert(item));
  }
  if (value.kind() == Attr::Kind::kDict) {
    json = Json::object();
    for (const auto& [name, item] : value.AsDict()) json[name] = Convert(item);
  }
  return json;
}

Attr Convert(const Json& json, int depth) {
  constexpr int kMaxDepth = 64;
  Require(depth <= kMaxDepth, "the JSON nests more than ", kMaxDepth, " levels deep");
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) return json.get<double>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_null()) return {};
  if (json.is_array()) {
    std::vector<Attr> items;
    for (const Json& item : json) items.push_back(Convert(item, depth + 1));
    return items;
  }
  std::vector<Attrs::Entry> entries;
  for (const auto& [name, item] : json.items()) {
    Require(name.find('\0') == std::string::npos, "a name cannot hold a NUL character");
    if (!item.is_null()) entries.emplace_back(name, Convert(item, depth + 1));
  }
  return Attrs(std::move(entries));
}

}  // namespace

std::string ToJson(const Attr& value, int indent) {
  return Convert(value).dump(indent, ' ', false, Json::error_handler_t::replace);
}

Attr FromJson(std::string_view text) {
  const Json json = Json::parse(text, nullptr, false);
  Require(!json.is_discarded(), "the JSON is malformed");
  return Convert(json, 0);
}

}  // namespace tandem::files
