// Computes each value once.
//
//   %a = exp(%x)              %a = exp(%x)
//   %b = exp(%x)        =>    %y = add(%a, %a)
//   %y = add(%a, %b)
//
// Ops with an effect stay. So does each `opaque`, and with it all that is computed from one, which is how a recomputed
// value stays apart from the original.
#include <algorithm>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tandem/analysis.h"
#include "tandem/pass.h"

namespace tandem {
namespace {

// Without those that only say where an op came from.
Attrs MeaningfulAttrs(Op op) {
  Attrs attrs = op.attrs();
  for (const char* name : {"loc", "scope", "role", "forward"}) attrs.set(name, {});
  return attrs;
}

size_t Mix(size_t hash, size_t more) { return hash * 1000003 ^ more; }

size_t Hash(const Attr& attr) {
  const std::hash<std::string_view> hash_bytes;
  size_t hash = static_cast<size_t>(attr.kind());
  if (attr.kind() == Attr::Kind::kString) return hash_bytes(attr.AsString());
  if (attr.kind() == Attr::Kind::kInt) return std::hash<int64_t>()(attr.AsInt());
  if (attr.kind() == Attr::Kind::kFloat) return std::hash<double>()(attr.AsFloat());
  if (attr.kind() == Attr::Kind::kTensor) {
    const Tensor tensor = attr.AsTensor();
    return hash_bytes({static_cast<const char*>(tensor.raw()), static_cast<size_t>(tensor.bytes())});
  }
  if (attr.kind() == Attr::Kind::kList) {
    for (const Attr& item : attr.AsList()) hash = Mix(hash, Hash(item));
  } else if (attr.kind() == Attr::Kind::kDict) {
    for (const auto& [name, value] : attr.AsDict()) hash += Mix(hash_bytes(name), Hash(value));
  }
  return hash;
}

size_t Hash(Op op) {
  size_t hash = Mix(std::hash<std::string_view>()(op.name()), Hash(MeaningfulAttrs(op)));
  for (const Value operand : op.operands()) hash = Mix(hash, std::hash<Value>()(operand));
  return hash;
}

bool ComputeTheSame(Op a, Op b) {
  if (a.name() != b.name() || a.operands() != b.operands() || MeaningfulAttrs(a) != MeaningfulAttrs(b)) return false;
  for (int i = 0; i < a.result_count(); ++i) {
    if (!SameLayout(a.result(i), b.result(i))) return false;
  }
  return true;
}

void MergeRepeats(Program program) {
  std::unordered_map<size_t, std::vector<Op>> kept;
  for (const Op op : program.ops()) {
    if (!IsPure(op) || op.is("opaque")) continue;
    std::vector<Op>& alike = kept[Hash(op)];
    const auto first = std::find_if(alike.begin(), alike.end(), [&](Op other) { return ComputeTheSame(op, other); });
    if (first == alike.end()) {
      alike.push_back(op);
    } else {
      op.ReplaceWith(first->results());
    }
  }
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "cse", .summary = "Computes each value once.", .recommended_for = {"cpu", "cuda"}},
                  [](const tandem::PassRun& run) {
                    for (const tandem::Program program : run.module().programs()) tandem::MergeRepeats(program);
                  });
}
