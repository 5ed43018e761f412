#include "io/json.h"

#include <map>
#include <nlohmann/json.hpp>

#include "io/utf8.h"

namespace tandem::io {
namespace {

using Json = nlohmann::json;

Json Convert(const Attr& value) {
  Json json;
  if (value.kind() == Attr::Kind::kBool) json = value.AsBool();
  if (value.kind() == Attr::Kind::kInt) json = value.AsInt();
  if (value.kind() == Attr::Kind::kFloat) json = value.AsFloat();
  if (value.kind() == Attr::Kind::kString) json = ToUtf8(value.AsString());
  if (value.kind() == Attr::Kind::kList) {
    json = Json::array();
    for (const Attr& item : value.AsList()) json.push_back(Convert(item));
  }
  if (value.kind() == Attr::Kind::kDict) {
    json = Json::object();
    for (const auto& [name, item] : value.AsDict()) json[ToUtf8(name)] = Convert(item);
  }
  return json;
}

// Builds attributes as the parser goes, so that it can stop at the first thing that is wrong.
class Reader final : public Json::json_sax_t {
 public:
  Attr result() const { return open_[0].items[0]; }

  bool null() override { return Add({}); }
  bool boolean(bool flag) override { return Add(flag); }
  bool number_integer(int64_t number) override { return Add(number); }
  bool number_unsigned(uint64_t number) override {
    return number > INT64_MAX ? Add(static_cast<double>(number)) : Add(number);
  }
  bool number_float(double number, const std::string& /*text*/) override { return Add(number); }
  bool string(std::string& text) override { return Add(FromUtf8(text)); }
  bool binary(Json::binary_t& /*bytes*/) override { return false; }
  bool start_array(size_t /*size*/) override { return Open(); }
  bool end_array() override { return Add(Close().items); }
  bool start_object(size_t /*size*/) override { return Open(); }

  bool key(std::string& text) override {
    Level& object = open_.back();
    const auto [position, is_new] = object.positions.emplace(FromUtf8(text), object.items.size());
    Require(text.find('\0') == std::string::npos, "a name cannot hold a NUL character");
    Require(is_new, "the JSON has the key '", position->first, "' twice");
    return true;
  }

  bool end_object() override {
    const Level object = Close();
    std::vector<Attrs::Entry> entries;
    for (const auto& [name, position] : object.positions) {
      if (!object.items[position].is_none()) entries.emplace_back(name, object.items[position]);
    }
    return Add(Attrs(std::move(entries)));
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    Fail(Code::kInvalidArgument, "the JSON is malformed at byte ", position);
  }

 private:
  struct Level {
    std::vector<Attr> items;
    // In an object, each key's item.
    std::map<std::string, size_t> positions;
  };

  bool Add(Attr value) {
    open_.back().items.push_back(std::move(value));
    return true;
  }

  bool Open() {
    constexpr size_t kMaxDepth = 64;
    Require(open_.size() <= kMaxDepth, "the JSON nests more than ", kMaxDepth, " levels deep");
    open_.emplace_back();
    return true;
  }

  Level Close() {
    Level level = std::move(open_.back());
    open_.pop_back();
    return level;
  }

  // The first holds the result.
  std::vector<Level> open_ = std::vector<Level>(1);
};

}  // namespace

std::string ToJson(const Attr& value, int indent) { return Convert(value).dump(indent); }

Attr FromJson(std::string_view text) {
  Reader reader;
  Json::sax_parse(text, &reader);
  return reader.result();
}

}  // namespace tandem::io
