// In the file, "#" is a thing's kind, "D" its data and "%" a value's id. An op has its operands in "I", its results in
// "O", its attributes in "A" and those of its results in "OA". A kind starts with the number of its dialect.
#include "plugins/importers/paddle/program_file.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "plugins/importers/common/errors.h"
#include "plugins/importers/common/files.h"

namespace tandem::importers::paddle_import {
namespace {

using Json = nlohmann::json;

constexpr int64_t kNewestVersion = 4;
constexpr size_t kMostAttributes = 256;

const Json& Member(const Json& object, const char* key) {
  Require(object.is_object() && object.contains(key), "\"", key, "\" is missing");
  return object[key];
}

const Json& AsList(const Json& json, size_t least_size = 0) {
  Require(json.is_array(), "expected a list, but found a value of type ", json.type_name());
  Require(json.size() >= least_size, "expected a list of ", least_size, " items, but found ", json.size());
  return json;
}

int64_t AsInteger(const Json& json) {
  Require(json.is_number_integer() && !(json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX),
          "expected an integer of 64 bits");
  return json.get<int64_t>();
}

Shape AsIntegers(const Json& json) {
  Shape numbers;
  for (const Json& item : AsList(json)) numbers.push_back(AsInteger(item));
  return numbers;
}

std::string AsText(const Json& json) {
  Require(json.is_string(), "expected a string, but found a value of type ", json.type_name());
  const auto& text = json.get_ref<const std::string&>();
  Require(text.find('\0') == std::string::npos, "a name cannot hold a NUL character");
  return text;
}

std::string KindOf(const Json& json) { return AsText(Member(json, "#")); }

Attr ReadPlainValue(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_array()) return AsIntegers(json);
  return json.is_string() ? Attr(AsText(json)) : Attr(AsInteger(json));
}

// An attribute of a kind that no supported op has, such as a place, stands for itself by the name of that kind.
Attr ReadSingleAttribute(const Json& json) {
  const std::string kind = KindOf(json);
  if (json.contains("VD")) {
    const std::string text = AsText(json["VD"]);
    Require(text == "NaN" || text == "INF" || text == "-INF", "'", text, "' is not a number");
    return text == "NaN" ? NAN : text == "INF" ? INFINITY : -INFINITY;
  }
  if (kind == "1.a_scalar") return ReadPlainValue(AsList(Member(json, "D"), 2)[1]);
  for (const char* plain :
       {"0.a_bool", "0.a_i32", "0.a_i64", "0.a_index", "0.a_f32", "0.a_f64", "0.a_str", "1.a_dtype", "1.a_intarray"}) {
    if (kind == plain) return ReadPlainValue(Member(json, "D"));
  }
  return kind;
}

Attrs ReadAttributes(const Json& list) {
  Require(AsList(list).size() <= kMostAttributes, "it has more than ", kMostAttributes, " attributes");
  Attrs attributes;
  for (const Json& entry : list) {
    const std::string name = AsText(Member(entry, "N"));
    Require(attributes.attr(name).is_none(), "it has the attribute '", name, "' twice");
    const Json& value = Member(entry, "AT");
    if (KindOf(value) != "0.a_array") {
      attributes.set(name, ReadSingleAttribute(value));
      continue;
    }
    std::vector<Attr> items;
    for (const Json& item : AsList(Member(value, "D"))) items.push_back(ReadSingleAttribute(item));
    attributes.set(name, items);
  }
  return attributes;
}

void AddTensorType(const Json& json, SavedResult& result) {
  const std::string kind = KindOf(json);
  std::optional<Type>& type = result.types.emplace_back();
  if (kind == "NULL") return;
  if (kind != "0.t_dtensor") {
    result.obstacle = kind.ends_with("t_dist_dtensor")
                          ? "it has a distributed type; save each rank's dense program, after apply_dist2dense_pass"
                          : Str("its type '", kind, "' is not supported; only dense tensors are");
    return;
  }
  const Json& parts = AsList(Member(json, "D"), 2);
  const std::string element = KindOf(parts[0]);
  for (const DType dtype : {DType::kBool, DType::kI8, DType::kU8, DType::kI16, DType::kI32, DType::kI64, DType::kF16,
                            DType::kBF16, DType::kF32, DType::kF64}) {
    if (element == Str("0.t_", dtype == DType::kU8 ? "ui8" : ToString(dtype))) type = {dtype, AsIntegers(parts[1])};
  }
  if (!type) result.obstacle = Str("its element type '", element, "' is not supported");
  if (type) type->Validate();
}

SavedResult ReadResult(const Json& json) {
  SavedResult result;
  result.id = AsInteger(Member(json, "%"));
  const Json& type = Member(json, "TT");
  result.is_vector = KindOf(type) == "0.t_vec";
  if (!result.is_vector) {
    AddTensorType(type, result);
    return result;
  }
  for (const Json& item : AsList(Member(type, "D"))) AddTensorType(item, result);
  return result;
}

// A parameter has a short form: "A" ends with its name, and "OA" is [persistable, stop_gradient, trainable].
SavedOp ReadParameter(const Json& json) {
  SavedOp op{"builtin.parameter", {}, {ReadResult(Member(json, "O"))}, {}, {}};
  op.attributes.set("name", AsText(AsList(Member(json, "A"), 4)[3]));
  op.results[0].is_persistable = true;
  if (!json.contains("OA")) return op;
  const Shape flags = AsIntegers(AsList(json["OA"], 3));
  op.results[0].stops_gradient = flags[1] != 0 || flags[2] == 0;
  return op;
}

std::string OpName(const std::string& kind) {
  for (const auto& [number, dialect] :
       {std::pair("0.", "builtin."), {"1.", ""}, {"2.", "cf."}, {"3.", "custom_op."}, {"4.", "dist_op."}}) {
    if (kind.starts_with(number)) return dialect + kind.substr(2);
  }
  Require(kind.find('.') != std::string::npos, "its name '", kind, "' has no dialect");
  return kind;
}

SavedOp ReadOp(const Json& json) {
  if (KindOf(json) == "p") return ReadParameter(json);
  SavedOp op{OpName(KindOf(json)), {}, {}, ReadAttributes(Member(json, "A")), {}};
  for (const Json& operand : AsList(Member(json, "I"))) op.operands.push_back(AsInteger(Member(operand, "%")));
  const Attrs flags = json.contains("OA") ? ReadAttributes(json["OA"]) : Attrs();
  const auto persistable = flags.get<std::vector<bool>>("persistable", {});
  const auto stopped = flags.get<std::vector<bool>>("stop_gradient", {});
  for (const Json& item : AsList(Member(json, "O"))) {
    const size_t index = op.results.size();
    SavedResult& result = op.results.emplace_back(ReadResult(item));
    result.is_persistable = index < persistable.size() && persistable[index];
    result.stops_gradient = index < stopped.size() && stopped[index];
  }
  if (json.contains("loc")) op.location = AsText(json["loc"]);
  return op;
}

void ReadAdditions(const Json& json, SavedProgram& program) {
  for (const Json& ring : AsList(Member(json, "rings"))) {
    program.rings.push_back(
        {AsInteger(Member(ring, "id")), Attr(AsIntegers(Member(ring, "ranks"))).As<std::vector<int>>()});
  }
  for (const Json& shard : AsList(Member(json, "shards"))) {
    program.shards[AsText(Member(shard, "name"))] = {AsIntegers(Member(shard, "global_shape")),
                                                     AsIntegers(Member(shard, "offsets"))};
  }
  program.stored.emplace();
  for (const Json& name : AsList(Member(json, "stored"))) program.stored->push_back(AsText(name));
  program.holds_for_any_weights = ReadPlainValue(Member(json, "holds_for_any_weights")).AsBool();
}

Json ParseJson(const std::string& path) {
  std::ifstream file = OpenModelFile(path, "the file");
  Require(!path.ends_with(".pdmodel"),
          "it is in the format of Paddle 2; save the model again with Paddle 3, which writes a .json file");
  try {
    return Json::parse(file);
  } catch (const Json::exception& error) {
    // The rest of the library's message quotes the file.
    const std::string what = error.what();
    const size_t start = what.find(' ') + 1;
    Fail(Code::kInvalidArgument, "it is cut off, or is not JSON: ", what.substr(start, what.find("; last") - start));
  }
}

}  // namespace

SavedProgram ReadProgramFile(const std::string& path) {
  const Json root = ParseJson(path);
  Require(root.is_object() && root.contains("base_code") && AsText(Member(root["base_code"], "magic")) == "pir",
          "it is JSON, but not a program that Paddle saved");
  const int64_t version = AsInteger(Member(root["base_code"], "version"));
  Require(version >= 1 && version <= kNewestVersion, "it has version ", version,
          " of Paddle's format, but only the versions 1 to ", kNewestVersion, " are supported");
  const Json& regions = AsList(Member(Member(root, "program"), "regions"), 1);
  const Json& blocks = AsList(Member(regions[0], "blocks"), 1);
  Require(regions.size() == 1 && blocks.size() == 1, "the program must have one block");
  SavedProgram program;
  for (const Json& op : AsList(Member(blocks[0], "ops"))) {
    At(Str("op ", program.ops.size()), [&] { program.ops.push_back(ReadOp(op)); });
  }
  if (root.contains("tandem")) At("the key \"tandem\"", [&] { ReadAdditions(root["tandem"], program); });
  return program;
}

}  // namespace tandem::importers::paddle_import
