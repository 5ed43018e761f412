#include "check/static/fingerprint.h"

#include <string_view>

#include "io/file.h"

namespace tandem::harness::static_check {
namespace {

// It runs once a rank, so it reads the C views, which allocates nothing.
class Hasher {
 public:
  uint64_t hash() const { return hash_; }

  void AddModule(const Module& module) {
    AddAttrs(Api().module_attrs(module.c()), "rank");
    for (const Value variable : module.variables()) AddValue(variable.c());
    for (const Program program : module.programs()) {
      for (Op op = program.first(); op; op = op.next()) {
        AddBytes(op.name());
        AddAttrs(Api().op_attrs(op.c()));
        for (int i = 0; i < op.operand_count(); ++i) AddBytes(Api().value_name(op.operand(i).c()));
        for (int i = 0; i < op.result_count(); ++i) AddValue(op.result(i).c());
      }
      Add(0);
    }
  }

 private:
  void Add(uint64_t number) { hash_ = Mix(hash_, number); }
  void AddBytes(std::string_view bytes) { Add(std::hash<std::string_view>()(bytes)); }

  void AddType(TdmType type) {
    Add(type.dtype);
    for (int i = 0; i < type.rank; ++i) Add(type.dims[i]);
  }

  void AddValue(TdmValue* value) {
    AddBytes(Api().value_name(value));
    AddType(Api().value_type(value));
    AddAttrs(Api().value_attrs(value));
  }

  void AddAttrs(const TdmAttrs* attrs, std::string_view except = {}) {
    for (int32_t i = 0, count = Api().attrs_count(attrs); i < count; ++i) {
      const TdmNamedAttr entry = Api().attrs_at(attrs, i);
      if (entry.name == except) continue;
      AddBytes(entry.name);
      AddAttr(entry.value);
    }
  }

  void AddAttr(const TdmAttr& attr) {
    constexpr int64_t kLargestHashedTensor = 1 << 16;
    Add(attr.kind);
    if (attr.kind == TDM_ATTR_STRING) {
      AddBytes({attr.as.string, static_cast<size_t>(attr.count)});
    } else if (attr.kind == TDM_ATTR_LIST || attr.kind == TDM_ATTR_SHARDING) {
      for (int64_t i = 0; i < attr.count; ++i) AddAttr(attr.as.items[i]);
      Add(attr.count);
    } else if (attr.kind == TDM_ATTR_DICT) {
      for (int64_t i = 0; i < attr.count; ++i) {
        AddBytes(attr.as.entries[i].name);
        AddAttr(attr.as.entries[i].value);
      }
    } else if (attr.kind == TDM_ATTR_TENSOR) {
      const Tensor tensor = Attr::FromC(attr).AsTensor();
      AddType(tensor.type().c());
      if (tensor.bytes() <= kLargestHashedTensor) AddBytes(io::BytesOf(tensor));
    } else if (attr.kind == TDM_ATTR_PROGRAM) {
      AddModule(Module(attr.as.module));
    } else {
      Add(attr.as.integer);
    }
  }

  uint64_t hash_ = 0;
};

}  // namespace

uint64_t Fingerprint(const Module& module) {
  Hasher hasher;
  hasher.AddModule(module);
  return hasher.hash();
}

}  // namespace tandem::harness::static_check
