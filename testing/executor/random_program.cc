#include "testing/executor/random_program.h"

#include <algorithm>
#include <random>

#include "tandem/guards.h"
#include "tandem/ops/communication.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"

namespace tandem::test {
namespace {

constexpr int kInputs = 2;
constexpr int kVariables = 4;
constexpr int kSteps = 4;

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  RandomProgram Generate() {
    RandomProgram program{module_, {}, {}};
    for (int i = 0; i < kInputs; ++i) inputs_.push_back(Keep(main_.Input(Str("x", i), AnyType())));
    for (int i = 0; i < kVariables; ++i) {
      unassigned_.push_back(module_.AddVariable(Str("v", i), AnyType()));
      program.initial_variables.set(unassigned_.back().name(), AnyTensor(unassigned_.back().type()));
      Read(unassigned_.back());
    }
    for (int64_t count = 4 + Below(30); count > 0; --count) AddPlaced(&Generator::AddOp);
    for (int64_t count = Below(kVariables + 1); count > 0; --count) AddPlaced(&Generator::AddAssignment);
    for (int step = 0; step < kSteps; ++step) {
      // The third step has a plan of its own, and the fourth returns to the first one's.
      program.steps.push_back({AnyFeeds(), step % 2 == 0 ? AnyFetches() : program.steps[0].fetches});
    }
    return program;
  }

 private:
  int64_t Below(size_t bound) { return static_cast<int64_t>(random_() % bound); }
  bool OneIn(int odds) { return Below(odds) == 0; }

  Type AnyType() { return {DType::kF32, OneIn(4) ? Shape{4, 8} : Shape{4, 4}}; }
  Tensor AnyTensor(const Type& type) {
    std::vector<double> values(type.elements());
    for (double& value : values) value = static_cast<double>(Below(2001) - 1000);
    return Tensor::FromValues(type, values);
  }
  Attrs AnyFeeds() {
    Attrs feeds;
    for (const Value input : inputs_) feeds.set(input.name(), AnyTensor(input.type()));
    return feeds;
  }
  std::vector<std::string> AnyFetches() {
    std::vector<std::string> names;
    const int odds_for_unused = 1 + static_cast<int>(Below(3));
    for (const Value value : values_) {
      if (OneIn(value.use_count() == 0 ? odds_for_unused : 10)) names.push_back(value.name());
    }
    return names;
  }

  // Recent values are likelier, which makes chains and so chances to work in place.
  Value AnyOf(const Values& values) {
    return values[values.size() - 1 - Below(OneIn(2) ? std::min<size_t>(values.size(), 3) : values.size())];
  }
  template <class Predicate>
  Value AnyWhere(const Predicate& suits) {
    Values suitable;
    for (const Value value : values_) {
      if (suits(value)) suitable.push_back(value);
    }
    return AnyOf(suitable);
  }
  Value BroadcastableTo(Value x) {
    return AnyWhere(
        [&](Value y) { return (y.dim(0) == x.dim(0) || y.dim(0) == 1) && (y.dim(1) == x.dim(1) || y.dim(1) == 1); });
  }

  Value Keep(Value value) { return values_.emplace_back(value); }
  void KeepAll(const Values& values) { values_.insert(values_.end(), values.begin(), values.end()); }
  Value Read(Value variable) { return Keep(main_.Create("read", {}, {{"name", variable.name()}}).result()); }

  void AddPlaced(void (Generator::*add)()) {
    if (OneIn(2)) {
      on_host_ = OneIn(3);
      stream_ = static_cast<int>(Below(3));
    }
    const DeviceGuard device(main_, on_host_ ? "cpu" : "gpu");
    const StreamGuard stream(main_, stream_);
    (this->*add)();
  }

  void AddOp() {
    const int64_t kind = Below(16);
    if (kind < 8) return AddArithmetic(AnyOf(values_));
    if (kind < 12) return AddView(AnyOf(values_));
    if (kind < 14) return AddOther(AnyOf(values_));
    if (kind < 15) return AddSource();
    AddAssignment();
  }

  // Each is rounded in only one way.
  void AddArithmetic(Value x) {
    const int64_t kind = Below(6);
    if (kind < 2) {
      Keep(x + BroadcastableTo(x));
    } else if (kind < 4) {
      Keep(BroadcastableTo(x) - x);
    } else {
      Keep(kind == 4 ? Scale(x, -0.5, 3) : Build("probe.reverse", x).result());
    }
  }

  void AddView(Value x) {
    const int axis = static_cast<int>(Below(2));
    const int64_t length = x.dim(axis);
    const int64_t cut = Below(length + 1);
    const int64_t kind = Below(5);
    if (kind == 0) {
      Keep(Transpose(x, {1, 0}));
    } else if (kind == 1) {
      Keep(Reshape(x, {x.dim(1), x.dim(0)}));
    } else if (kind == 2) {
      Keep(Slice(x, axis, cut, cut + Below(length - cut + 1)));
    } else if (kind == 3) {
      KeepAll(Split(x, axis, {cut, length - cut}));
    } else {
      Keep(BroadcastTo(BroadcastableTo(x), x.shape()));
    }
  }

  void AddOther(Value x) {
    const int axis = static_cast<int>(Below(2));
    const int64_t kind = Below(x.type().elements() == 0 ? 5 : 8);
    if (kind < 2) {
      Keep(Concat({x, AnyWhere([&](Value y) { return y.dim(1 - axis) == x.dim(1 - axis); })}, axis));
    } else if (kind < 3) {
      Keep(Build("probe.copy", x).result());
    } else if (kind < 5) {
      KeepAll(AllReduce(OneIn(2) ? Values{x} : Values{x, AnyOf(values_)}));
    } else if (kind < 7) {
      Keep(Max(x, {axis}, true));
    } else {
      Keep(Max(Build("probe.reverse", Build("probe.filter", x).result()).result(), {1}, true));
    }
  }

  void AddSource() {
    const int64_t kind = Below(3);
    if (kind == 0) {
      Keep(main_.Constant(AnyTensor(AnyType())));
    } else if (kind == 1) {
      const Type type = AnyType();
      Keep(FillConstant(main_, type, static_cast<double>(Below(100))));
    } else {
      Read(module_.variables()[Below(kVariables)]);
    }
  }

  void AddAssignment() {
    if (unassigned_.empty()) return;
    const Value variable = unassigned_.back();
    unassigned_.pop_back();
    const auto fits = [&](Value value) { return value.type() == variable.type(); };
    const auto is_read_of = [](Value value, Value of) {
      return value.producer().is("read") && value.producer().get<std::string>("name") == of.name();
    };
    const auto old_value = [&](Value of) { return AnyWhere([&](Value value) { return is_read_of(value, of); }); };
    const Value old = old_value(variable);
    const int64_t kind = Below(6);
    Value next;
    if (kind < 3) {
      next = Keep(old - BroadcastableTo(old));
    } else if (kind < 4 && !unassigned_.empty() && fits(unassigned_.back())) {
      next = old_value(unassigned_.back());
      main_.Assign(unassigned_.back().name(), old);
      unassigned_.pop_back();
    } else if (kind < 5 && OneIn(2)) {
      next = Keep(Reshape(Transpose(old, {1, 0}), old.shape()));
    } else {
      next = AnyWhere(fits);
    }
    main_.Assign(variable.name(), next);
  }

  std::mt19937_64 random_;
  Module module_;
  Program main_ = module_.main();
  Values inputs_;
  Values unassigned_;
  // Those whose shapes are known.
  Values values_;
  bool on_host_ = false;
  int stream_ = 0;
};

}  // namespace

RandomProgram GenerateProgram(uint64_t seed) { return Generator(seed).Generate(); }

}  // namespace tandem::test
