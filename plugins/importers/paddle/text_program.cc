#include "plugins/importers/paddle/text_program.h"

#include <algorithm>
#include <map>
#include <sstream>

namespace tandem::importers::paddle_import {
namespace {

using Words = std::vector<std::string>;

Words Split(const std::string& text, char separator) {
  Words words;
  std::istringstream stream(text);
  for (std::string word; std::getline(stream, word, separator);) {
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

// The items between a word's brackets.
Words Inside(const std::string& word, char separator) { return Split(word.substr(1, word.size() - 2), separator); }

template <class Convert>
std::string ListOf(const Words& words, const Convert& convert) {
  std::string list;
  for (const std::string& word : words) list += (list.empty() ? "" : ", ") + convert(word);
  return "[" + list + "]";
}

std::string Tagged(const std::string& kind, const std::string& data) {
  return R"({"#": ")" + kind + R"(", "D": )" + data + "}";
}

std::string ValueJson(const std::string& word) {
  if (word.starts_with('[')) return Tagged("0.a_array", ListOf(Inside(word, ','), ValueJson));
  if (word.starts_with('"')) return Tagged("0.a_str", word);
  if (word == "true" || word == "false") return Tagged("0.a_bool", word);
  if (word == "NaN" || word.ends_with("INF")) return R"({"#": "0.a_f64", "VD": ")" + word + R"("})";
  return Tagged(word.find_first_of(".e") == std::string::npos ? "0.a_i64" : "0.a_f64", word);
}

std::string AttributeJson(const std::string& word) {
  const size_t equals = word.find('=');
  return R"({"N": ")" + word.substr(0, equals) + R"(", "AT": )" + ValueJson(word.substr(equals + 1)) + "}";
}

std::string TypeJson(const std::string& word) {
  if (word.starts_with('!')) return TypeJson(word.substr(1));
  if (word.starts_with('(')) return Tagged("0.t_vec", ListOf(Inside(word, ';'), TypeJson));
  const size_t bracket = word.find('[');
  if (bracket == std::string::npos) return R"({"#": "NULL"})";
  return Tagged("0.t_dtensor", R"([{"#": "0.t_)" + word.substr(0, bracket) + R"("}, )" + word.substr(bracket) + "]");
}

class Writer {
 public:
  void AddLine(const std::string& line) {
    Words words = Split(line, ' ');
    const auto equals = std::ranges::find(words, "=");
    const Words names(words.begin(), equals == words.end() ? words.begin() : equals);
    const auto op = equals == words.end() ? words.begin() : equals + 1;
    const auto colon = std::find(op, words.end(), ":");
    if (op == colon) return;
    Words operands;
    Words attributes;
    for (auto word = op + 1; word != colon; ++word) {
      word->find('=') == std::string::npos ? operands.push_back(Operand(*word)) : attributes.push_back(*word);
    }
    last_ = Add(*op, operands, attributes, {colon + (colon == words.end() ? 0 : 1), words.end()});
    for (size_t i = 0; i < std::min(names.size(), last_.size()); ++i) ids_[names[i]] = last_[i];
  }

  std::string Finish() {
    for (int count = 0; const std::string& id : last_) {
      const bool is_tensor = types_[id].ends_with(']');
      if (is_tensor) Add("builtin.shadow_output", {id}, {Str("output_name=\"y", count++, "\"")}, {});
    }
    return ListOf(ops_, [](const std::string& op) { return "\n" + op; });
  }

 private:
  // Gives the id of its value.
  std::string Operand(const std::string& word) {
    if (ids_.contains(word)) return ids_[word];
    if (word.starts_with('(')) {
      Words items = Inside(word, ';');
      std::string types;
      for (std::string& item : items) types += types_[item = Operand(item)] + ";";
      return Add("builtin.combine", items, {}, {"(" + types + ")"})[0];
    }
    if (word.starts_with('[')) return Add("full_int_array", {}, {"value=" + word}, {"i64[-1]"})[0];
    if (word.ends_with(']')) return Add("data", {}, {Str("name=\"x", feed_count_++, "\"")}, {word})[0];
    return Add("full", {}, {"shape=[1]", "value=" + word}, {"f32[1]"})[0];
  }

  // Gives the ids of the results.
  Words Add(const std::string& op, const Words& operands, const Words& attributes, const Words& types) {
    Words ids;
    for (const std::string& type : types) {
      ids.push_back(Str(++value_count_));
      types_[ids.back()] = type;
    }
    const auto result = [&](const std::string& id) {
      return R"({"%": )" + id + R"(, "TT": )" + TypeJson(types_[id]) + "}";
    };
    if (op == "parameter" && !attributes.empty() && !types.empty()) {
      const std::string name = attributes[0].substr(attributes[0].find('=') + 1);
      const char* flags = types[0].starts_with('!') ? "[1, 1, 0]" : "[1, 0, 1]";
      ops_.push_back(
          Str(R"({"#": "p", "A": [0, 1, 1, )", name, R"(], "OA": )", flags, R"(, "O": )", result(ids[0]), "}"));
      return ids;
    }
    const bool is_persistable = !types.empty() && types[0].starts_with('!');
    ops_.push_back(Str(R"({"#": ")", op.starts_with("builtin.") ? "0." + op.substr(8) : "1." + op, R"(", "I": )",
                       ListOf(operands, [](const std::string& id) { return R"({"%": )" + id + "}"; }), R"(, "A": )",
                       ListOf(attributes, AttributeJson), R"(, "O": )", ListOf(ids, result), R"(, "OA": [)",
                       is_persistable ? AttributeJson("persistable=[true]") : "", "]}"));
    return ids;
  }

  Words ops_;
  std::map<std::string, std::string> ids_ = {{"_", "0"}};
  // By id.
  std::map<std::string, std::string> types_;
  Words last_;
  int value_count_ = 0;
  int feed_count_ = 0;
};

}  // namespace

std::string ProgramJson(const std::string& text) {
  Writer writer;
  std::string additions;
  for (const std::string& line : Split(text, '\n')) {
    if (line.starts_with('{')) {
      additions = R"(, "tandem": )" + line;
    } else {
      writer.AddLine(line);
    }
  }
  return Str(R"({"base_code": {"magic": "pir", "version": 4}, "program": {"regions": [{"blocks": [{"ops": )",
             writer.Finish(), "}]}]}", additions, "}");
}

std::string WeightBytes(const std::vector<Tensor>& tensors) {
  std::string bytes;
  for (const Tensor& tensor : tensors) {
    std::string description = {8, tensor.dtype() == DType::kF32 ? '\5' : tensor.dtype() == DType::kI64 ? '\3' : '\0'};
    for (const int64_t dim : tensor.shape()) description += {16, static_cast<char>(dim)};
    bytes += std::string(16, '\0') + static_cast<char>(description.size()) + std::string(3, '\0') + description;
    bytes.append(static_cast<const char*>(tensor.raw()), tensor.bytes());
  }
  return bytes;
}

}  // namespace tandem::importers::paddle_import
