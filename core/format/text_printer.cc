#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "core/format/format.h"
#include "core/format/lexer.h"
#include "core/ir/unknown_attrs.h"
#include "tandem/sharding.h"

namespace tandem::core {
namespace {

bool HasUnknownAttrs(const Module& module) {
  try {
    return !FindUnknownAttrs(module).empty();
  } catch (const Error&) {
    // An invalid module is printed only for people to read.
    return false;
  }
}

class Printer {
 public:
  std::string PrintFile(const Module& module) && {
    out_ = Str("tandem ", kFormatVersion, HasUnknownAttrs(module) ? " lenient" : "");
    PrintModule(module);
    out_ += '\n';
    return std::move(out_);
  }

 private:
  void NewLine() {
    out_ += '\n';
    out_.append(static_cast<size_t>(indent_) * 2, ' ');
  }

  template <class Items, class Print>
  void Join(const Items& items, const char* separator, const Print& print) {
    bool first = true;
    for (const auto& item : items) {
      if (!std::exchange(first, false)) out_ += separator;
      print(item);
    }
  }

  void Quoted(std::string_view text) {
    out_ += '"';
    for (const char c : text) {
      if (absl::ascii_iscntrl(c)) {
        out_ += "\\x" + absl::BytesToHexString(std::string_view(&c, 1));
        continue;
      }
      if (c == '"' || c == '\\') out_ += '\\';
      out_ += c;
    }
    out_ += '"';
  }

  void Word(std::string_view word) { IsPlainWord(word) ? void(out_ += word) : Quoted(word); }

  void Name(char sigil, std::string_view name) {
    out_ += sigil;
    IsPlainName(name) ? void(out_ += name) : Quoted(name);
  }

  // The shortest spelling that reads back as the same number, and never as an integer.
  template <class Real>
  void PrintReal(Real real) {
    char digits[64];
    const std::string_view text(digits, std::to_chars(digits, digits + sizeof digits, real).ptr);
    out_ += text;
    if (text.find_first_not_of("-0123456789") == std::string_view::npos) out_ += ".0";
  }

  void PrintTensor(const Tensor& tensor) {
    constexpr int64_t kMostSpelt = 64;
    out_ += Str("dense<", tensor.type(), ">");
    bool spell = tensor.elements() <= kMostSpelt;
    // A NaN's bits survive only in base64.
    for (int64_t i = 0; spell && i < tensor.elements(); ++i) spell = !std::isnan(tensor.at(i));
    if (!spell) {
      out_ += '"' + absl::Base64Escape(std::string_view(static_cast<char*>(tensor.raw()), tensor.bytes())) + '"';
      return;
    }
    out_ += '[';
    VisitDType(tensor.dtype(), [&](auto zero) {
      using T = decltype(zero);
      Join(std::span(tensor.data<T>(), tensor.elements()), ", ", [&](T element) {
        if constexpr (std::is_same_v<T, bool>) {
          out_ += element ? "true" : "false";
        } else if constexpr (std::is_integral_v<T>) {
          out_ += std::to_string(element);
        } else {
          PrintReal<std::conditional_t<std::is_class_v<T>, float, T>>(element);
        }
      });
    });
    out_ += ']';
  }

  void PrintSharding(const Sharding& sharding) {
    const auto word = [&](const std::string& axis) { Word(axis); };
    Name('@', sharding.mesh);
    out_ += '[';
    Join(sharding.dims, ", ", [&](const AxisNames& axes) { axes.empty() ? void(out_ += '_') : Join(axes, "+", word); });
    out_ += ']';
    if (sharding.partial.empty() && sharding.reduction == "sum") return;
    out_ += " partial ";
    Word(sharding.reduction);
    out_ += '(';
    Join(sharding.partial, ", ", word);
    out_ += ')';
  }

  void PrintAttr(const Attr& attr) {
    switch (attr.kind()) {
      case Attr::Kind::kNone:
        out_ += "none";
        return;
      case Attr::Kind::kBool:
        out_ += attr.AsBool() ? "true" : "false";
        return;
      case Attr::Kind::kInt:
        out_ += std::to_string(attr.AsInt());
        return;
      case Attr::Kind::kFloat:
        if (!std::isnan(attr.AsFloat()) || attr == std::numeric_limits<double>::quiet_NaN()) {
          return PrintReal(attr.AsFloat());
        }
        out_ += Str("nan(", internal::BitCast<int64_t>(attr.AsFloat()), ")");
        return;
      case Attr::Kind::kString:
        return Quoted(attr.AsString());
      case Attr::Kind::kList:
        out_ += '[';
        Join(attr.AsList(), ", ", [&](const Attr& item) { PrintAttr(item); });
        out_ += ']';
        return;
      case Attr::Kind::kDict:
        return PrintDict(attr.AsDict());
      case Attr::Kind::kTensor:
        return PrintTensor(attr.AsTensor());
      case Attr::Kind::kSharding:
        return PrintSharding(Sharding::FromAttr(attr));
      case Attr::Kind::kProgram:
        Require(indent_ <= 2 * kMaxNesting, "programs nest more than ", kMaxNesting, " levels deep");
        out_ += "program {";
        ++indent_;
        PrintModule(*Module::From(attr.c().as.module));
        --indent_;
        NewLine();
        out_ += '}';
    }
  }

  void PrintDict(const Attrs& attrs) {
    out_ += '{';
    Join(attrs, ", ", [&](const Attrs::Entry& entry) {
      Word(entry.first);
      out_ += " = ";
      PrintAttr(entry.second);
    });
    out_ += '}';
  }

  void PrintOptionalDict(const Attrs& attrs) {
    if (attrs.empty()) return;
    out_ += ' ';
    PrintDict(attrs);
  }

  // Prints an input's type with the names of its dimensions, and drops them from `attrs`, if that loses nothing.
  std::string SpellType(const Op& op, const Type& type, Attrs& attrs) {
    if (op.kind() != OpKind::kInput) return ToString(type);
    const auto names = attrs.get<std::vector<std::string>>("dim_names", {});
    bool named = false;
    std::string dims;
    for (size_t i = 0; names.size() == type.shape.size() && i < names.size(); ++i) {
      const bool unknown = type.shape[i] == kUnknownDim;
      if (!names[i].empty() && (!unknown || !IsPlainWord(names[i]))) return ToString(type);
      named |= !names[i].empty();
      dims += Str(i > 0 ? "," : "", !names[i].empty() ? names[i] : unknown ? "?" : Str(type.shape[i]));
    }
    if (!named) return ToString(type);
    attrs.set("dim_names", {});
    return Str(type.dtype, "[", dims, "]");
  }

  void PrintOp(const Op& op) {
    const auto name = [&](const Value* value) { Name('%', value->name()); };
    Join(op.results(), ", ", name);
    if (!op.results().empty()) out_ += " = ";
    Word(op.name());
    Attrs attrs = op.attrs().entries();
    if (op.kind() == OpKind::kPlugin) {
      out_ += '(';
      Join(op.operands(), ", ", name);
      out_ += ')';
    } else if (op.kind() != OpKind::kConstant) {
      out_ += ' ';
      Quoted(op.symbol());
      attrs.set("name", {});
      if (!op.operands().empty()) out_ += ' ';
      Join(op.operands(), ", ", name);
    }
    std::vector<std::pair<std::string, Attrs>> results;
    for (const Value* result : op.results()) {
      results.emplace_back(SpellType(op, result->type(), attrs), result->attrs().entries());
    }
    if (results.size() == 1 && results[0].second.has("shard")) {
      attrs.set("shard", results[0].second.attr("shard"));
      results[0].second.set("shard", {});
    }
    PrintOptionalDict(attrs);
    if (!results.empty()) out_ += " : ";
    Join(results, ", ", [&](const auto& result) {
      out_ += result.first;
      PrintOptionalDict(result.second);
    });
  }

  void PrintDeclarations(const Module& module) {
    Attrs attrs = module.attrs().entries();
    const auto meshes = attrs.get<Attrs>("meshes", {});
    const auto groups = attrs.get<std::vector<Attr>>("groups", {});
    if (!meshes.empty()) attrs.set("meshes", {});
    if (!groups.empty()) attrs.set("groups", {});
    if (!attrs.empty()) {
      NewLine();
      out_ += "attributes";
      PrintOptionalDict(attrs);
    }
    for (const auto& [name, attr] : meshes) {
      const Attrs mesh = attr.AsDict();
      const auto axes = mesh.get<AxisNames>("axes");
      const auto sizes = mesh.get<Shape>("sizes");
      NewLine();
      out_ += "mesh ";
      Name('@', name);
      out_ += " = ";
      PrintAttr(mesh.attr("ranks"));
      for (size_t i = 0; i < std::min(axes.size(), sizes.size()); ++i) {
        out_ += i == 0 ? " as " : ", ";
        Word(axes[i]);
        out_ += Str("=", sizes[i]);
      }
    }
    for (size_t i = 0; i < groups.size(); ++i) {
      NewLine();
      out_ += Str("group ", i + 1, " = ");
      PrintAttr(groups[i]);
    }
    for (const Value* variable = nullptr; (variable = module.NextVariable(variable)) != nullptr;) {
      NewLine();
      out_ += "variable ";
      Quoted(variable->name());
      out_ += Str(" : ", variable->type());
      PrintOptionalDict(variable->attrs().entries());
    }
  }

  void PrintModule(const Module& module) {
    PrintDeclarations(module);
    for (const int which : kBothPrograms) {
      const Program& program = module.program(which);
      if (which == TDM_STARTUP && program.first() == nullptr) continue;
      if (indent_ == 0) NewLine();
      NewLine();
      out_ += Str(ProgramName(which), " {");
      ++indent_;
      for (const Op* op = program.first(); op != nullptr; op = op->next()) {
        NewLine();
        PrintOp(*op);
      }
      --indent_;
      NewLine();
      out_ += '}';
    }
  }

  std::string out_;
  int indent_ = 0;
};

}  // namespace

std::string PrintText(const Module& module) { return Printer().PrintFile(module); }

}  // namespace tandem::core
