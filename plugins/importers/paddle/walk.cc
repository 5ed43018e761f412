#include "plugins/importers/paddle/walk.h"

#include <algorithm>

#include "plugins/importers/common/errors.h"
#include "tandem/guards.h"

namespace tandem::importers::paddle_import {
namespace {

// These attributes say where or when Paddle runs an op, or are notes of one of its passes to another.
constexpr const char* kTags[] = {
    "bwd_recompute_id",
    "chunk_id",
    "event_to_record",
    "events_to_wait",
    "execution_stream",
    "force_record_event",
    "fwd_recompute_id",
    "grad_merge_add",
    "master_grad_cast",
    "op_role",
    "place",
    "replace_all_uses_with_reshard_var",
    "scheduling_priority",
    "struct_name",
    "use_calc_stream",
};

// Only auto-parallel gives an op a role. The optimizers' lowerings set their own.
void SetPlace(const SavedOp& op, Program program) {
  const auto role = op.attributes.get<int64_t>("op_role", op.name.ends_with("_grad") ? 1 : 0);
  if (role == 1 || role == 2) program.set("role", role == 1 ? "backward" : "update");
  // As in "/Encoder/Linear_1/".
  const auto path = op.attributes.get<std::string>("struct_name", "");
  const size_t first = path.find_first_not_of('/');
  if (first != std::string::npos) program.set("scope", path.substr(first, path.find_last_not_of('/') + 1 - first));
}

void RequireDeclared(Value value, const std::optional<Type>& declared, size_t index) {
  if (!declared || !value) return;
  Require(IsKnown(value.shape()) && Compatible(value.type(), *declared), "its result ", index, " comes to ",
          value.type(), ", but the file declares ", *declared);
  value.type().Validate();
}

}  // namespace

Walk::Walk(Assembly& assembly, const RingTable& rings, Program program, const std::map<std::string, Value>& named)
    : assembly_(assembly), rings_(rings), program_(program) {
  for (const auto& [name, value] : named) named_[name] = std::make_shared<Value>(value);
}

void Walk::Run(const std::vector<SavedOp>& ops, const std::string& file) {
  for (size_t i = 0; i < ops.size(); ++i) {
    const SavedOp& op = ops[i];
    const std::string place = op.location.empty() ? Describe(op, i) : Str(op.location, " (", op.name, ")");
    const AttrGuard cursor(program_, "loc", op.location.empty() ? Str(place, " of ", file) : place);
    At(place, [&] {
      SetPlace(op, program_);
      Add(op);
    });
  }
}

Walk::Cells Walk::Find(int64_t id) const {
  if (id == 0) return {};
  Require(id > 0,
          "it reads a keyword argument of the block, which Paddle leaves out of the file; put a data op in its "
          "place before saving, as tandem.paddle does");
  const auto found = values_.find(id);
  Require(found != values_.end(), "it reads the value ", id, ", which no earlier op gives");
  return found->second;
}

void Walk::Publish(const std::string& name, const Cell& cell, bool is_output) {
  Require(!name.empty(), "its name is empty");
  if (is_output && !named_.contains(name)) outputs_.push_back(name);
  named_[name] = cell;
}

Walk::Cells Walk::Restructure(const SavedOp& op, const Node& node, const std::vector<Cells>& operands) {
  if (IsSource(op)) {
    // The result's type has these too.
    node.Ignore("shape");
    node.Ignore("dtype");
    const auto name = node.get<std::string>("name");
    Require(named_.contains(name), "'", name, "' has no value yet");
    return {named_.at(name)};
  }
  if (op.name == "builtin.combine") {
    Cells cells;
    for (const Cells& operand : operands) {
      Require(operand.size() == 1, "each of its operands must be one tensor");
      cells.push_back(operand[0]);
    }
    return cells;
  }
  Require(operands.size() == 1, "it must have 1 operand, not ", operands.size());
  if (op.name == "builtin.split") return operands[0];
  if (op.name == "builtin.slice") {
    const auto index = node.get<int64_t>("index");
    Require(index >= 0 && index < std::ssize(operands[0]), "its vector has no tensor at the index ", index);
    return {operands[0][index]};
  }
  // A fetch takes a copy. The other ops refer to the buffer itself.
  const Value tensor = node[0];
  const Cell cell = op.name == "fetch" ? std::make_shared<Value>(tensor) : operands[0][0];
  if (op.name == "share_data_") return {cell};
  if (op.name == "fetch") {
    node.Ignore("col");
    Publish(node.get<std::string>("name"), cell, true);
    return {cell};
  }
  const bool is_output = op.name == "builtin.shadow_output";
  Publish(node.get<std::string>(is_output ? "output_name" : "parameter_name"), cell, is_output);
  return {};
}

Walk::Cells Walk::Compute(const SavedOp& op, const Node& node, const std::vector<Cells>& operands) const {
  const Lowering& lowering = AllLowerings().at(op.name);
  Values tensors = lowering.Apply(node);
  tensors.resize(node.results.size());
  Cells cells;
  for (size_t index = 0; index < op.results.size(); ++index) {
    const SavedResult& result = op.results[index];
    const int target = index < lowering.variants.in_place.size() ? lowering.variants.in_place[index] : -1;
    for (size_t i = 0; i < result.types.size(); ++i) {
      const std::optional<Type>& declared = result.types[i];
      Value tensor = declared ? tensors[cells.size()] : Value();
      if (tensor && IsFloat(tensor.dtype()) && IsFloat(declared->dtype)) tensor = As(tensor, declared->dtype);
      // Shapes are computed now, so that no later op has to go through a long chain of them.
      if (tensor && IsInteger(tensor.dtype()) && program_ == assembly_.program()) tensor = assembly_.Fold(tensor);
      const bool is_in_place = target >= 0 && i < operands[target].size();
      Require(!is_in_place || tensor, "its result ", index, " is missing");
      cells.push_back(is_in_place ? operands[target][i] : std::make_shared<Value>());
      *cells.back() = tensor;
    }
  }
  return cells;
}

void Walk::Add(const SavedOp& op) {
  const auto lowering = AllLowerings().find(op.name);
  const bool computes = lowering != AllLowerings().end();
  if (computes) {
    Require(std::ssize(op.operands) == lowering->second.operand_count, "it must have ", lowering->second.operand_count,
            " operands, not ", op.operands.size());
    Require(op.results.size() >= lowering->second.variants.in_place.size(), "it has too few results");
  }
  Node node{{}, assembly_, rings_, program_, {}, {}, op.attributes, op.attributes};
  for (const char* tag : kTags) node.Ignore(tag);
  for (const SavedResult& result : op.results) {
    if (!result.obstacle.empty()) Fail(Code::kUnimplemented, result.obstacle);
    node.results.insert(node.results.end(), result.types.begin(), result.types.end());
  }
  std::vector<Cells> operands;
  for (const int64_t id : op.operands) {
    Cells& cells = operands.emplace_back(Find(id));
    Values& tensors = node.operands.emplace_back();
    if (op.name == "builtin.split" || op.name == "builtin.slice") continue;
    // A result that its op did not compute is as good as left out.
    if (std::ranges::any_of(cells, [](const Cell& cell) { return !*cell; })) cells.clear();
    for (const Cell& cell : cells) tensors.push_back(computes && lowering->second.widens ? Widened(*cell) : *cell);
  }

  const Cells cells = computes ? Compute(op, node, operands) : Restructure(op, node, operands);
  if (!node.unread.empty()) {
    Fail(Code::kUnimplemented, "the attribute '", node.unread.begin()->first, "' is not supported here");
  }
  Require(cells.size() == node.results.size(), "it gives ", cells.size(), " tensors, not ", node.results.size());
  auto next = cells.begin();
  for (size_t index = 0; index < op.results.size(); ++index) {
    const SavedResult& result = op.results[index];
    const auto [entry, is_new] = values_.try_emplace(result.id);
    Require(is_new && result.id > 0, "the value ", result.id, " is defined twice, or its id is not positive");
    const bool is_detached = result.stops_gradient && assembly_.is_training() && !op.operands.empty();
    for (const std::optional<Type>& declared : result.types) {
      Cell& cell = entry->second.emplace_back(*next++);
      RequireDeclared(*cell, declared, index);
      if (!is_detached || !*cell || !IsFloat(cell->dtype())) continue;
      // A structural op, such as the share_data_ of detach(), shares its cell with a value that keeps its gradient.
      if (!computes) cell = std::make_shared<Value>(*cell);
      *cell = StopGradient(*cell);
    }
  }
}

}  // namespace tandem::importers::paddle_import
