#include "plugins/importers/common/assembly.h"

#include <algorithm>
#include <utility>

#include "tandem/guards.h"
#include "tandem/ops/elementwise.h"

namespace tandem::importers {
namespace {

// In elements: the largest value that is folded unasked, and the largest feed and weight that may be fixed.
constexpr int64_t kMostFolded = 1024;
constexpr int64_t kMostFixedFeed = 1024;
constexpr int64_t kMostFixedWeight = 64;

bool IsSource(Op op) { return op.is("constant") || op.is("input") || op.is("read"); }

// Whether the op makes a large tensor from smaller ones. Computing that would let a small file fill the memory.
bool Swells(Op op) {
  int64_t most = int64_t{1} << 24;
  for (const Value operand : op.operands()) most = std::max(most, operand.type().elements());
  return !IsSource(op) &&
         std::ranges::any_of(op.results(), [&](Value result) { return result.type().elements() > most; });
}

// As in f32[batch,3,?].
std::string Spell(const DeclaredInput& input) {
  std::vector<std::string> dims = input.dim_names;
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i].empty()) dims[i] = input.type.shape[i] == kUnknownDim ? "?" : Str(input.type.shape[i]);
  }
  return Str(input.type.dtype, dims);
}

// The sizes of symbolic dimensions.
class DimSizes {
 public:
  DimSizes(const std::vector<DeclaredInput>& inputs, const Attrs& options)
      : defaults_(options.get<Shape>("default_dims", {})) {
    std::set<std::string> names;
    for (const DeclaredInput& input : inputs) names.insert(input.dim_names.begin(), input.dim_names.end());
    names.erase("");
    for (const auto& [name, size] : options.get<Attrs>("dims", {})) {
      Require(names.contains(name), "--dim names '", name, "', but the symbolic dimensions of the inputs are ",
              std::vector(names.begin(), names.end()));
      sizes_[name] = {size.AsInt(), "--dim"};
    }
  }

  void Bind(const DeclaredInput& input, const Shape& fed) {
    Require(Compatible(input.type.shape, fed), "the feed '", input.name, "' has shape ", fed,
            ", but the input has type ", Spell(input));
    const std::string source = Str("the feed '", input.name, "'");
    for (size_t i = 0; i < fed.size(); ++i) {
      if (input.dim_names[i].empty()) continue;
      const auto& [size, binder] = sizes_.try_emplace(input.dim_names[i], fed[i], source).first->second;
      Require(size == fed[i], "the dimension '", input.dim_names[i], "' is ", size, " in ", binder, ", but ", fed[i],
              " in ", source);
    }
  }

  // For an input that is not fed.
  Shape Settle(const DeclaredInput& input) {
    Shape shape = input.type.shape;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (shape[i] != kUnknownDim) continue;
      const std::string name = input.dim_names[i].empty() ? Str(input.name, "[", i, "]") : input.dim_names[i];
      if (!sizes_.contains(name)) {
        Require(!defaults_.empty(), "the input '", input.name, "' of type ", Spell(input),
                " is not fed; give it with --feed");
        sizes_[name].first = i == 0 ? defaults_.front() : defaults_.back();
        chosen_ += Str(chosen_.empty() ? "" : ", ", name, "=", sizes_[name].first);
      }
      shape[i] = sizes_[name].first;
    }
    return shape;
  }

  const std::string& chosen() const { return chosen_; }

 private:
  Shape defaults_;
  // With what set each.
  std::map<std::string, std::pair<int64_t, std::string>> sizes_;
  std::string chosen_;
};

}  // namespace

Assembly::Assembly(Module module, Attrs options)
    : module_(std::move(module)), options_(std::move(options)), feed_shapes_(options_.get<Attrs>("feed_shapes", {})) {
  for (const std::string& name : options_.get<std::vector<std::string>>("keep", {})) kept_.insert(name);
}

std::optional<Shape> Assembly::FedShape(const std::string& input) const {
  const Attr shape = feed_shapes_.attr(input);
  return shape.is_none() ? std::nullopt : std::optional(shape.As<Shape>());
}

Values Assembly::AddInputs(const std::vector<DeclaredInput>& inputs) {
  DimSizes sizes(inputs, options_);
  for (const DeclaredInput& input : inputs) {
    if (const std::optional<Shape> fed = FedShape(input.name)) sizes.Bind(input, *fed);
  }
  Values values;
  Attrs free_dims;
  for (const DeclaredInput& input : inputs) {
    std::vector<std::string> names = input.dim_names;
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty() && input.type.shape[i] == kUnknownDim) names[i] = "?";
    }
    if (!IsKnown(input.type.shape)) free_dims.set(input.name, names);
    const std::optional<Shape> fed = FedShape(input.name);
    const Type type{input.type.dtype, fed ? *fed : sizes.Settle(input)};
    try {
      type.Validate();
    } catch (const Error& error) {
      Fail(error.code(), "the size of the input '", input.name, "' overflows or is invalid: ", error.what());
    }
    values.push_back(Name(program().CreateTyped("input", {}, {{"name", input.name}}, {type}).result(), input.name));
  }
  if (!free_dims.empty()) module_.set("free_dims", free_dims);
  if (!sizes.chosen().empty()) {
    TANDEM_LOG(TDM_LOG_WARNING, "Chose the dimensions ", sizes.chosen(), "; set others with --dim NAME=N or --feed");
  }
  return values;
}

Value Assembly::AddWeight(const std::string& name, const Tensor& tensor, WeightKind kind,
                          const std::vector<std::string>& aliases) {
  const bool is_state = kind == WeightKind::kParameter || kind == WeightKind::kBuffer || !tensor.shape().empty();
  if (!IsFloat(tensor.dtype()) || !is_state || named_.contains(program().Find(name))) {
    return program().Constant(tensor);
  }
  module_.AddVariable(name, tensor.type());
  if (!aliases.empty()) module_.FindVariable(name).set("aliases", aliases);
  weights_[name] = {tensor, kind == WeightKind::kParameter || kind == WeightKind::kUnknown};
  return Name(program().Create("read", {}, {{"name", name}}).result(), name);
}

Tensor Assembly::WeightOf(Value value) const {
  Op op = value.producer();
  // Name may have made a copy.
  while (op.is("cast")) op = op.operand(0).producer();
  Require(op.is("read") || op.is("constant"), "'", value.name(), "' is fed, and so is no weight");
  return op.is("read") ? weights_.at(op.get<std::string>("name")).tensor : op.get<Tensor>("value");
}

Value Assembly::Name(Value value, const std::string& name) {
  Require(name.find('\0') == std::string::npos, "a name cannot hold a NUL character, as one does after '", name.c_str(),
          "'");
  const Value holder = program().Find(name);
  if (named_.contains(holder)) return value;
  if (named_.contains(value)) {
    if (!IsKept(name)) return value;
    return Name(Cast(value, value.dtype()), name);
  }
  // Exporters number tensors too.
  if (holder) holder.Named("");
  named_.insert(value);
  return value.Named(name);
}

void Assembly::NoteNewOps() {
  for (Op op = last_noted_ ? last_noted_.next() : program().first(); op; op = op.next()) {
    bool is_constant = !op.is("input") && !op.is("read") && !op.has_effect() && !Swells(op);
    for (const Value operand : op.operands()) is_constant = is_constant && constant_.contains(operand.producer());
    if (is_constant) constant_.insert(op);
    last_noted_ = op;
  }
}

Value Assembly::Fold(Value value) {
  NoteNewOps();
  const Op op = value.producer();
  if (!constant_.contains(op) || op.is("constant") || value.type().elements() > kMostFolded) return value;
  return program().Constant(Evaluate(value));
}

Tensor Assembly::Fix(Op source) {
  if (source.is("constant")) return source.get<Tensor>("value");
  const auto name = source.get<std::string>("name");
  const int64_t elements = source.result().type().elements();
  if (source.is("input") && elements <= kMostFixedFeed) {
    const Attr feed = options_.get<Attrs>("feeds", {}).attr(name);
    Require(!feed.is_none(), "it depends on the input '", name,
            "'; make that a constant, or give it with --feed and without --batch");
    // A file may hold another element type.
    const Module scratch;
    const Value converted = Cast(scratch.main().Constant(feed.AsTensor()), source.result().dtype());
    source.set("fixed", executor_.Run(scratch.main(), {}, {converted})[0]);
    return source.get<Tensor>("fixed");
  }
  const auto weight = weights_.find(name);
  if (weight == weights_.end() || elements > kMostFixedWeight) {
    Fail(Code::kUnimplemented, "it depends on the data in '", name, "', and Tandem's programs have static shapes and ",
         "no control flow");
  }
  weight->second.is_fixed = true;
  return weight->second.tensor;
}

Tensor Assembly::Evaluate(Value value) {
  if (IsSource(value.producer())) return Fix(value.producer());
  const Module scratch;
  std::unordered_map<Value, Value> copies;
  for (Values pending = {value}; !pending.empty();) {
    const Value top = pending.back();
    const Op op = top.producer();
    Values operands;
    for (const Value operand : op.operands()) {
      const auto copy = copies.find(operand);
      copy == copies.end() ? pending.push_back(operand) : operands.push_back(copy->second);
    }
    if (std::ssize(operands) < op.operand_count()) continue;
    pending.pop_back();
    if (copies.contains(top)) continue;
    evaluated_.insert(op);
    if (Swells(op)) Fail(Code::kResourceExhausted, "it depends on ", top.type(), ", which is too large to compute now");
    const Op copy = IsSource(op) ? scratch.main().Constant(Fix(op)).producer()
                                 : scratch.main().Create(op.name(), operands, op.attrs());
    for (int i = 0; i < op.result_count(); ++i) copies[op.result(i)] = copy.result(i);
  }
  return executor_.Run(scratch.main(), {}, {copies.at(value)})[0];
}

Assembly::Weight* Assembly::WeightBehind(Value value) {
  Op op = value.producer();
  while (op.is("cast") || op.is("reshape") || op.is("squeeze")) op = op.operand(0).producer();
  const auto weight = op.is("read") ? weights_.find(op.get<std::string>("name")) : weights_.end();
  return weight == weights_.end() ? nullptr : &weight->second;
}

void Assembly::NoteBatchNorm(const Values& parameters, const Values& statistics) {
  for (const Value value : parameters) {
    if (Weight* weight = WeightBehind(value)) weight->scales_a_norm = true;
  }
  for (const Value value : statistics) {
    if (Weight* weight = WeightBehind(value)) weight->is_statistic = true;
  }
}

void Assembly::UpdateStatistic(Value statistic, const std::function<Value(Value)>& update) {
  Weight* weight = WeightBehind(statistic);
  if (weight != nullptr && is_training()) weight->next = update(weight->next ? weight->next : statistic);
}

void Assembly::Sweep() {
  NoteNewOps();
  const std::vector<Op> ops = program().ops();
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    // The file's own dead nodes are left for the passes.
    const bool is_spent = constant_.contains(*op) || evaluated_.contains(*op) || op->is("read");
    const auto is_needed = [&](Value result) {
      return result.use_count() > 0 || (named_.contains(result) && (!is_spent || IsKept(result.name())));
    };
    if (!op->has_effect() && !op->is("input") && std::ranges::none_of(op->results(), is_needed)) op->Erase();
  }
}

void Assembly::FinishWeight(const std::string& name, const Weight& weight) {
  if (weight.is_fixed && !program().Find(name)) return module_.EraseVariable(name);
  Require(!is_training() || !weight.is_statistic || !weight.scales_a_norm, "the initializer '", name,
          "' is both a statistic and a parameter of batch normalisation, as the exporter merged equal tensors; ",
          "export with optimize=False, or in training mode");
  if (weight.is_fixed && weight.is_parameter && is_training()) {
    TANDEM_LOG(TDM_LOG_WARNING, "Not training '", name, "', on which a shape or a setting depends");
  }
  const Value variable = module_.FindVariable(name);
  if (weight.is_statistic) variable.set("statistic", true);
  if (weight.is_parameter && !weight.is_fixed && !weight.is_statistic) variable.set("trainable", true);
  const AttrGuard place(module_.startup(), "loc", Str("the initializer '", name, "'"));
  module_.startup().Assign(name, module_.startup().Constant(weight.tensor));
}

void Assembly::Finish() {
  for (const auto& [name, weight] : weights_) {
    if (!weight.next) continue;
    const CursorGuard origin(program(), Op(), weight.next.producer());
    Value next = weight.next;
    if (next.dtype() != weight.tensor.dtype()) next = Cast(next, weight.tensor.dtype());
    if (next.shape() != weight.tensor.shape()) {
      next = Build("reshape", next, {}, {{"shape", weight.tensor.shape()}}).result();
    }
    program().Assign(name, next);
  }
  Sweep();
  for (const Value variable : module_.variables()) {
    if (const auto weight = weights_.find(variable.name()); weight != weights_.end()) {
      FinishWeight(weight->first, weight->second);
    }
  }
}

}  // namespace tandem::importers
