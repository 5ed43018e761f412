#include <algorithm>
#include <charconv>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "core/base/context.h"
#include "core/base/suggest.h"
#include "core/format/format.h"
#include "core/format/lexer.h"
#include "core/ir/unknown_attrs.h"
#include "core/ir/verifier.h"
#include "tandem/sharding.h"

namespace tandem::core {
namespace {

template <class T>
T ToNumber(std::string_view text, std::string_view what) {
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  Require(error == std::errc() && end == text.data() + text.size(), "'", text, "' is not ", what);
  return number;
}

bool TakesSymbol(std::string_view op) { return op == "input" || op == "read" || op == "output" || op == "assign"; }

// Counts each program's ops from the tokens alone, since building them takes far more memory.
void RequireFewOpsAmongTokens(Lexer& lexer) {
  constexpr int64_t kNoProgram = -1;
  // For each open bracket, the ops directly in it. The parser refuses to go deeper than the loop does.
  std::vector<int64_t> counts = {kNoProgram};
  while (lexer.peek().kind != Token::kEnd && !counts.empty() && counts.size() < size_t{4} * kMaxNesting) {
    const Token token = lexer.Take();
    if (token.kind == Token::kPunctuation) {
      if (token.text == "{" || token.text == "[") counts.push_back(kNoProgram);
      if (token.text == "}" || token.text == "]") counts.pop_back();
    } else if (counts.back() == kNoProgram) {
      if ((token.text == "main" || token.text == "startup") && lexer.TakeIf("{")) counts.push_back(0);
    } else if (token.kind == Token::kWord || token.kind == Token::kString) {
      const bool has_symbol = TakesSymbol(token.text) && lexer.peek().kind == Token::kString;
      if (has_symbol || token.text == "constant" || lexer.Sees("(")) RequireFewOps(++counts.back());
      if (has_symbol) lexer.Take();
    }
  }
}

class Parser {
 public:
  Parser(std::string_view text, std::string_view source_name) : text_(text), lexer_(text), source_name_(source_name) {}

  ModulePtr ParseFile() {
    return InContext([&] { return DescribeErrorPlace(); },
                     [&] {
                       RefuseTooManyOps();
                       lexer_.Start();
                       if (lexer_.peek().kind == Token::kEnd) UnexpectedDeclaration();
                       const int64_t version = lexer_.TakeIf("tandem") ? Integer() : kFormatVersion;
                       RequireKnownVersion(version);
                       const bool is_lenient = version == 1 || lexer_.TakeIf("lenient");
                       ModulePtr module = ParseModule();
                       if (lexer_.peek().kind != Token::kEnd) UnexpectedDeclaration();
                       Migrate(*module, version);
                       VerifyWithPlaces(*module);
                       ReportUnknownAttrs(*module, is_lenient);
                       return module;
                     });
  }

 private:
  // Counts one level of nesting for as long as it lives.
  struct Level {
    explicit Level(int& depth) : counter(depth) {
      Require(++counter <= kMaxNesting, "attributes nest more than ", kMaxNesting, " levels deep");
    }
    ~Level() { --counter; }
    int& counter;
  };

  std::string DescribeErrorPlace() {
    const Lexer::Place place = lexer_.Locate(lexer_.error_offset());
    return Str(source_name_, ":", place.line, ":", place.column);
  }

  void RefuseTooManyOps() {
    // Every op has one of these.
    if (std::ranges::count_if(text_, [](char c) { return c == '(' || c == '"' || c == '{'; }) <= kMaxOps) return;
    lexer_.Start();
    RequireFewOpsAmongTokens(lexer_);
    lexer_ = Lexer(text_);
  }

  [[noreturn]] void UnexpectedDeclaration() {
    lexer_.Unexpected("'attributes', 'mesh', 'group', 'variable', 'startup' or 'main'");
  }

  void VerifyWithPlaces(const Module& module) {
    const Op* culprit = nullptr;
    try {
      Verify(module, &culprit);
    } catch (const Error&) {
      lexer_.Blame(culprit == nullptr ? 0 : op_offsets_[culprit]);
      throw;
    }
  }

  void ReportUnknownAttrs(const Module& module, bool is_lenient) {
    for (const auto& [message, op] : FindUnknownAttrs(module)) {
      lexer_.Blame(op == nullptr ? 0 : op_offsets_[op]);
      Require(is_lenient, message);
      TANDEM_LOG(TDM_LOG_WARNING, message);
    }
  }

  // Calls `item` for each item up to `close`. A trailing comma is fine.
  template <class Item>
  void Sequence(std::string_view open, std::string_view close, const Item& item) {
    lexer_.Expect(open);
    while (!lexer_.TakeIf(close)) {
      item();
      if (!lexer_.Sees(close) && !lexer_.TakeIf(",")) lexer_.Unexpected(Str("',' or '", close, "'"));
    }
  }

  int64_t Integer() { return ToNumber<int64_t>(lexer_.Expect(Token::kNumber, "an integer"), "a 64-bit integer"); }

  Shape Integers() {
    Shape integers;
    Sequence("[", "]", [&] { integers.push_back(Integer()); });
    return integers;
  }

  std::string Word(std::string_view what) {
    std::string word = lexer_.peek().kind == Token::kString ? lexer_.Take().text : lexer_.Expect(Token::kWord, what);
    RequireNoNul(word);
    return word;
  }

  // Names for unknown dimensions are allowed only if there is somewhere to put them.
  Type ParseType(std::vector<std::string>* dim_names = nullptr) {
    Type type{ParseDType(lexer_.Expect(Token::kWord, "a type, such as f32[4]")), {}};
    Sequence("[", "]", [&] {
      if (lexer_.peek().kind == Token::kNumber) {
        type.shape.push_back(Integer());
        Require(type.shape.back() >= 0, "a dimension cannot be negative; write ? for an unknown one");
        return;
      }
      type.shape.push_back(kUnknownDim);
      if (lexer_.TakeIf("?")) return;
      if (dim_names == nullptr) lexer_.Unexpected("a dimension: a number or ?");
      dim_names->resize(type.shape.size());
      dim_names->back() = Word("a dimension");
    });
    if (dim_names != nullptr && !dim_names->empty()) dim_names->resize(type.shape.size());
    type.Validate();
    return type;
  }

  template <class T>
  T ParseElement(DType dtype) {
    if constexpr (std::is_same_v<T, bool>) {
      if (!lexer_.Sees("true") && !lexer_.Sees("false")) lexer_.Unexpected("true or false");
      return lexer_.Take().text == "true";
    } else {
      if (lexer_.peek().kind != Token::kNumber && !lexer_.Sees("inf") && !lexer_.Sees("nan")) {
        lexer_.Unexpected("a number");
      }
      return T(ToNumber<std::conditional_t<std::is_class_v<T>, float, T>>(lexer_.Take().text, Str("a ", dtype)));
    }
  }

  Tensor ParseTensor() {
    lexer_.Expect("<");
    const Type type = ParseType();
    lexer_.Expect(">");
    std::string bytes;
    if (lexer_.peek().kind == Token::kString) {
      Require(absl::Base64Unescape(lexer_.Take().text, &bytes), "a tensor's bytes must be in base64");
      return TensorFromBytes(type, bytes);
    }
    Sequence("[", "]", [&] {
      VisitDType(type.dtype, [&](auto zero) {
        const auto element = ParseElement<decltype(zero)>(type.dtype);
        bytes.append(reinterpret_cast<const char*>(&element), sizeof element);
      });
    });
    const auto count = static_cast<int64_t>(bytes.size()) / SizeOf(type.dtype);
    Require(count == type.elements(), "a tensor of type ", type, " cannot have ", count, " elements");
    return TensorFromBytes(type, bytes);
  }

  Attr ParseSharding() {
    Sharding sharding{lexer_.Take().text, {}};
    Sequence("[", "]", [&] {
      AxisNames& axes = sharding.dims.emplace_back();
      if (lexer_.TakeIf("_")) return;
      do {
        axes.push_back(Word("a mesh axis or _"));
      } while (lexer_.TakeIf("+"));
    });
    if (lexer_.TakeIf("partial")) {
      sharding.reduction = Word("sum, max or min");
      Sequence("(", ")", [&] { sharding.partial.push_back(Word("a mesh axis")); });
    }
    return sharding.ToAttr();
  }

  Attr ParseNumber() {
    const std::string text = lexer_.Take().text;
    if (text == "nan" && lexer_.TakeIf("(")) {
      const auto real = internal::BitCast<double>(Integer());
      lexer_.Expect(")");
      return real;
    }
    if (text.find_first_not_of("-0123456789") == std::string::npos) return ToNumber<int64_t>(text, "a 64-bit integer");
    return ToNumber<double>(text, "a number");
  }

  Attr ParseAttr() {
    const Token::Kind kind = lexer_.peek().kind;
    if (kind == Token::kNumber || lexer_.Sees("inf") || lexer_.Sees("nan")) return ParseNumber();
    if (kind == Token::kString) return lexer_.Take().text;
    if (kind == Token::kMeshName) return ParseSharding();
    if (lexer_.Sees("true") || lexer_.Sees("false")) return lexer_.Take().text == "true";
    if (lexer_.TakeIf("none")) return {};
    if (lexer_.TakeIf("dense")) return ParseTensor();
    const Level level(depth_);
    if (lexer_.Sees("{")) return ParseAttrs();
    if (lexer_.TakeIf("program")) {
      lexer_.Expect("{");
      const ModulePtr body = ParseModule();
      lexer_.Expect("}");
      return body->ToAttr();
    }
    if (!lexer_.Sees("[")) lexer_.Unexpected("an attribute's value (strings need quotes)");
    std::vector<Attr> items;
    Sequence("[", "]", [&] { items.push_back(ParseAttr()); });
    return Attr::Sequence(Attr::Kind::kList, std::move(items));
  }

  // Empty if no brace follows.
  Attrs ParseAttrs() {
    if (!lexer_.Sees("{")) return {};
    std::vector<Attrs::Entry> entries;
    absl::flat_hash_set<std::string> seen;
    Sequence("{", "}", [&] {
      std::string name = Word("an attribute's name");
      Require(seen.insert(name).second, "the attribute '", name, "' is given twice");
      lexer_.Expect("=");
      Attr value = ParseAttr();
      if (!value.is_none()) entries.emplace_back(std::move(name), std::move(value));
    });
    return Attrs(std::move(entries));
  }

  Value* ParseOperand(const Program& program) {
    const std::string name = lexer_.Expect(Token::kValueName, "an operand, such as %x");
    if (Value* value = program.FindValue(name)) return value;
    std::vector<std::string> known;
    for (const Op* op = program.first(); op != nullptr; op = op->next()) {
      for (const Value* result : op->results()) known.push_back(result->name());
    }
    Fail(Code::kInvalidArgument, "%", name, " is not defined above this line", Suggest(name, known));
  }

  void ParseOp(Program& program) {
    const size_t start = lexer_.peek().offset;
    const int64_t line = lexer_.Locate(start).line;
    std::vector<std::string> result_names;
    if (lexer_.peek().kind == Token::kValueName) {
      do {
        result_names.push_back(lexer_.Expect(Token::kValueName, "a result, such as %y"));
      } while (lexer_.TakeIf(","));
      lexer_.Expect("=");
    }
    const std::string name = Word(result_names.empty() ? "an op or '}'" : "an op");
    Attr symbol;
    std::vector<Value*> operands;
    if (TakesSymbol(name)) {
      symbol = lexer_.Expect(Token::kString, "a name in quotes");
      if (name == "output" || name == "assign") operands.push_back(ParseOperand(program));
    } else if (name != "constant" || lexer_.Sees("(")) {
      Sequence("(", ")", [&] { operands.push_back(ParseOperand(program)); });
    }
    OpRequest request{name, operands, ParseAttrs(), {}, result_names};
    if (!symbol.is_none()) request.attrs.set("name", symbol);
    const Attr shard = result_names.size() == 1 ? request.attrs.attr("shard") : Attr();
    if (!shard.is_none()) request.attrs.set("shard", {});

    std::vector<Attrs> result_attrs;
    if (lexer_.TakeIf(":")) {
      request.result_types.emplace();
      do {
        std::vector<std::string> dim_names;
        request.result_types->push_back(ParseType(name == "input" ? &dim_names : nullptr));
        if (!dim_names.empty()) request.attrs.set("dim_names", dim_names);
        result_attrs.push_back(ParseAttrs());
      } while (lexer_.TakeIf(","));
    }
    lexer_.Blame(start);
    Op* op = program.Create(std::move(request));
    op->set_text_location(Str(source_name_, ":", line));
    Require(op->results().size() == result_names.size(), name, " has ", op->results().size(), " results, but ",
            result_names.size(), " are named");
    if (!shard.is_none()) op->results()[0]->attrs().set("shard", shard);
    for (size_t i = 0; i < result_attrs.size(); ++i) AddAttrs(result_attrs[i], op->results()[i]->attrs());
    op_offsets_[op] = start;
  }

  void ParseMesh(Module& module) {
    const std::string name = lexer_.Expect(Token::kMeshName, "a mesh's name, such as @m");
    auto meshes = module.attrs().get<Attrs>("meshes", {});
    RequireNoNul(name);
    Require(!meshes.has(name.c_str()), "the mesh @", name, " is declared twice");
    lexer_.Expect("=");
    const Shape ranks = Integers();
    AxisNames axes;
    Shape sizes;
    for (bool more = lexer_.TakeIf("as"); more; more = lexer_.TakeIf(",")) {
      axes.push_back(Word("an axis, such as x=2"));
      lexer_.Expect("=");
      sizes.push_back(Integer());
    }
    const Attrs mesh{{"axes", axes}, {"sizes", sizes}, {"ranks", ranks}};
    VerifyAlone("meshes", Attrs{{name, mesh}});
    meshes.set(name, mesh);
    RequireFew(meshes.size(), "meshes");
    module.attrs().set("meshes", meshes);
  }

  // Reports a bad declaration at its own line.
  static void VerifyAlone(const char* name, Attr value) {
    const ModulePtr alone = Module::Create();
    alone->attrs().set(name, std::move(value));
    Verify(*alone);
  }

  ModulePtr ParseModule() {
    ModulePtr module = Module::Create();
    std::vector<Attr> groups;
    bool seen[2] = {false, false};
    while (lexer_.peek().kind == Token::kWord) {
      if (lexer_.TakeIf("attributes")) {
        if (!lexer_.Sees("{")) lexer_.Unexpected("'{'");
        AddAttrs(ParseAttrs(), module->attrs());
      } else if (lexer_.TakeIf("mesh")) {
        ParseMesh(*module);
      } else if (lexer_.TakeIf("group")) {
        Require(!seen[0] && !seen[1], "groups are declared before the programs");
        Require(Integer() == static_cast<int64_t>(groups.size()) + 1, "groups are numbered in order from 1; expected ",
                groups.size() + 1);
        lexer_.Expect("=");
        groups.emplace_back(Integers());
      } else if (lexer_.TakeIf("variable")) {
        const std::string name = lexer_.Expect(Token::kString, "a name in quotes");
        lexer_.Expect(":");
        Value* variable = module->AddVariable(name, ParseType());
        AddAttrs(ParseAttrs(), variable->attrs());
      } else if (lexer_.Sees("startup") || lexer_.Sees("main")) {
        const int which = lexer_.Take().text == "startup" ? TDM_STARTUP : TDM_MAIN;
        Require(!std::exchange(seen[which], true), "there are two ", ProgramName(which), " programs");
        if (!groups.empty()) module->attrs().set("groups", groups);
        lexer_.Expect("{");
        while (!lexer_.TakeIf("}")) ParseOp(module->program(which));
      } else {
        UnexpectedDeclaration();
      }
    }
    if (!groups.empty()) module->attrs().set("groups", groups);
    return module;
  }

  std::string_view text_;
  Lexer lexer_;
  std::string_view source_name_;
  int depth_ = 0;
  absl::flat_hash_map<const Op*, size_t> op_offsets_;
};

}  // namespace

ModulePtr ParseText(std::string_view text, std::string_view source_name) {
  Require(!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF"), source_name,
          " is UTF-16 text; save it as UTF-8");
  return Parser(text, source_name).ParseFile();
}

}  // namespace tandem::core
