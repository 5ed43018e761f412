#include <google/protobuf/io/coded_stream.h>

#include <limits>

#include "absl/container/flat_hash_set.h"
#include "core/base/context.h"
#include "core/base/wire_lists.h"
#include "core/format/format.h"
#include "core/format/module.pb.h"
#include "core/ir/verifier.h"

namespace tandem::core {
namespace {

template <class Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

// Field 1, of six bytes.
constexpr std::string_view kMagicField = "\x0a\x06tandem";

void Write(const Module& module, stored::Module& out);
void Write(const Attrs& attrs, Repeated<stored::NamedAttr>& out);

void Write(const Type& type, stored::Type& out) {
  out.set_dtype(static_cast<int32_t>(type.dtype));
  out.mutable_dims()->Add(type.shape.begin(), type.shape.end());
}

void Write(const Attr& attr, stored::Attr& out) {
  switch (attr.kind()) {
    case Attr::Kind::kNone:
      return;
    case Attr::Kind::kBool:
      return out.set_flag(attr.AsBool());
    case Attr::Kind::kInt:
      return out.set_integer(attr.AsInt());
    case Attr::Kind::kFloat:
      return out.set_real(attr.AsFloat());
    case Attr::Kind::kString:
      return out.set_text(attr.AsString());
    case Attr::Kind::kList:
    case Attr::Kind::kSharding: {
      stored::Attr::List* list = attr.kind() == Attr::Kind::kList ? out.mutable_list() : out.mutable_sharding();
      for (const Attr& item : attr.AsList()) Write(item, *list->add_items());
      return;
    }
    case Attr::Kind::kDict:
      return Write(attr.AsDict(), *out.mutable_dict()->mutable_entries());
    case Attr::Kind::kTensor: {
      const Tensor tensor = attr.AsTensor();
      Write(tensor.type(), *out.mutable_tensor()->mutable_type());
      return out.mutable_tensor()->set_data(std::string_view(static_cast<char*>(tensor.raw()), tensor.bytes()));
    }
    case Attr::Kind::kProgram:
      return Write(*Module::From(attr.c().as.module), *out.mutable_program());
  }
}

void Write(const Attrs& attrs, Repeated<stored::NamedAttr>& out) {
  for (const auto& [name, value] : attrs) {
    stored::NamedAttr* entry = out.Add();
    entry->set_name(name);
    Write(value, *entry->mutable_value());
  }
}

void Write(const Value& value, stored::Value& out) {
  out.set_name(value.name());
  Write(value.type(), *out.mutable_type());
  Write(value.attrs().entries(), *out.mutable_attrs());
}

void Write(const Program& program, Repeated<stored::Op>& out) {
  std::vector<uint64_t> positions(program.value_capacity());
  uint64_t count = 0;
  for (const Op* op = program.first(); op != nullptr; op = op->next()) {
    stored::Op* stored = out.Add();
    stored->set_name(op->name());
    Write(op->attrs().entries(), *stored->mutable_attrs());
    for (const Value* operand : op->operands()) stored->add_operands(positions[operand->serial()]);
    for (const Value* result : op->results()) {
      positions[result->serial()] = count++;
      Write(*result, *stored->add_results());
    }
  }
}

void Write(const Module& module, stored::Module& out) {
  Write(module.attrs().entries(), *out.mutable_attrs());
  for (const Value* variable = nullptr; (variable = module.NextVariable(variable)) != nullptr;) {
    Write(*variable, *out.add_variables());
  }
  Write(module.program(TDM_STARTUP), *out.mutable_startup());
  Write(module.program(TDM_MAIN), *out.mutable_main());
}

ModulePtr Read(const stored::Module& stored);
Attrs Read(const Repeated<stored::NamedAttr>& stored);

Type Read(const stored::Type& stored) {
  return {static_cast<DType>(stored.dtype()), Shape(stored.dims().begin(), stored.dims().end())};
}

Attr Read(const stored::Attr& stored) {
  switch (stored.kind_case()) {
    case stored::Attr::kFlag:
      return stored.flag();
    case stored::Attr::kInteger:
      return stored.integer();
    case stored::Attr::kReal:
      return stored.real();
    case stored::Attr::kText:
      return std::string(stored.text());
    case stored::Attr::kList:
    case stored::Attr::kSharding: {
      std::vector<Attr> items;
      for (const stored::Attr& item : (stored.has_list() ? stored.list() : stored.sharding()).items()) {
        items.push_back(Read(item));
      }
      return Attr::Sequence(stored.has_list() ? Attr::Kind::kList : Attr::Kind::kSharding, std::move(items));
    }
    case stored::Attr::kDict:
      return Read(stored.dict().entries());
    case stored::Attr::kTensor:
      return TensorFromBytes(Read(stored.tensor().type()), stored.tensor().data());
    case stored::Attr::kProgram:
      return Read(stored.program())->ToAttr();
    default:
      return {};
  }
}

Attrs Read(const Repeated<stored::NamedAttr>& stored) {
  std::vector<Attrs::Entry> entries;
  absl::flat_hash_set<std::string_view> seen;
  for (const stored::NamedAttr& entry : stored) {
    const std::string_view name = entry.name();
    RequireNoNul(name);
    Require(seen.insert(name).second, "the attribute name '", name, "' is repeated");
    entries.emplace_back(name, Read(entry.value()));
    Require(!entries.back().second.is_none(), "the attribute '", name, "' has no value that this Tandem can read");
  }
  return Attrs(std::move(entries));
}

void Read(const Repeated<stored::Op>& ops, Program& program) {
  std::vector<Value*> values;
  for (const stored::Op& stored : ops) {
    std::vector<Value*> operands;
    for (const uint64_t position : stored.operands()) {
      Require(position < values.size(), stored.name(), " uses a value that is not defined before it");
      operands.push_back(values[position]);
    }
    std::vector<Type> types;
    std::vector<std::string> names;
    for (const stored::Value& result : stored.results()) {
      types.push_back(Read(result.type()));
      names.emplace_back(result.name());
    }
    const Op* op = program.Create({stored.name(), operands, Read(stored.attrs()), std::move(types), names});
    for (int i = 0; i < stored.results_size(); ++i) {
      values.push_back(op->results()[i]);
      AddAttrs(Read(stored.results(i).attrs()), values.back()->attrs());
    }
  }
}

ModulePtr Read(const stored::Module& stored) {
  ModulePtr module = Module::Create();
  AddAttrs(Read(stored.attrs()), module->attrs());
  for (const stored::Value& variable : stored.variables()) {
    AddAttrs(Read(variable.attrs()), module->AddVariable(variable.name(), Read(variable.type()))->attrs());
  }
  Read(stored.startup(), module->program(TDM_STARTUP));
  Read(stored.main(), module->program(TDM_MAIN));
  return module;
}

void RequireProtobufSize(size_t bytes) {
  if (bytes <= std::numeric_limits<int>::max()) return;
  Fail(Code::kResourceExhausted, "a .tdmb file holds at most 2 GiB; keep large tensors in a checkpoint");
}

void AllowDeepNesting(google::protobuf::io::CodedInputStream& input) {
  // A level of nesting is up to five messages deep.
  input.SetRecursionLimit(5 * (kMaxNesting + 4));
}

stored::File ParseFile(std::string_view bytes) {
  RequireProtobufSize(bytes.size());
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  const auto size = static_cast<int>(bytes.size());
  if (size > kMaxOps) {
    google::protobuf::io::CodedInputStream input(data, size);
    AllowDeepNesting(input);
    RequireFewOps(LongestList(input, stored::File::descriptor(), stored::Op::descriptor()));
  }
  google::protobuf::io::CodedInputStream input(data, size);
  AllowDeepNesting(input);
  stored::File file;
  const bool parsed =
      bytes.starts_with(kMagicField) && file.ParseFromCodedStream(&input) && input.ConsumedEntireMessage();
  if (file.version() != 0) RequireKnownVersion(file.version());
  Require(parsed && file.version() != 0 && file.has_module(), "the file is cut off or damaged");
  return file;
}

}  // namespace

std::string PrintBinary(const Module& module) {
  // What is stored must open again.
  Verify(module);
  stored::File file;
  file.set_magic(kMagicField.substr(2));
  file.set_version(kFormatVersion);
  Write(module, *file.mutable_module());
  RequireProtobufSize(file.ByteSizeLong());
  return file.SerializeAsString();
}

bool LooksBinary(std::string_view bytes) { return bytes.starts_with(kMagicField.substr(0, 2)); }

ModulePtr ParseBinary(std::string_view bytes, std::string_view source_name) {
  return InContext([&] { return source_name; },
                   [&] {
                     const stored::File file = ParseFile(bytes);
                     ModulePtr module = Read(file.module());
                     Migrate(*module, file.version());
                     Verify(*module);
                     return module;
                   });
}

}  // namespace tandem::core
