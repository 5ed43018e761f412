#include "check/compare/kernels.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "check/report/ir_text.h"
#include "tandem/plugin.h"

namespace tandem::harness::compare {
namespace {

// Whether the attribute only says where an op came from or where it lies, or which random numbers it draws.
bool IsBookkeeping(std::string_view name) {
  constexpr std::string_view kNames[] = {"forward", "global_shape", "impl_type", "key",   "loc",
                                         "offsets", "reason",       "role",      "scope", "shard"};
  return std::ranges::count(kNames, name) > 0;
}

// A body counts by the names of its ops.
std::string SettingText(const Attr& value) {
  if (value.kind() == Attr::Kind::kFloat || value.kind() == Attr::Kind::kInt) return Str(value.AsFloat());
  if (value.kind() == Attr::Kind::kString) return value.As<std::string>();
  std::string text;
  if (value.kind() == Attr::Kind::kList) {
    for (const Attr& item : value.As<std::vector<Attr>>()) text += SettingText(item) + ",";
  } else if (value.kind() == Attr::Kind::kProgram) {
    for (const Op inner : value.As<Module>().main().ops()) text += Str(inner.name(), ",");
  }
  return text;
}

// Ops with the same signature run the same kernel in the same way.
std::string SignatureOf(Op op) {
  std::string signature(op.name());
  for (const Value operand : op.operands()) signature += Str(" ", operand.type());
  for (const Value result : op.results()) signature += Str(" -> ", result.type());
  for (const auto& [name, value] : op.attrs()) {
    const bool is_off = value.kind() == Attr::Kind::kBool && !value.AsBool();
    if (!IsBookkeeping(name) && !is_off) signature += Str(" ", name, "=", SettingText(value));
  }
  return signature;
}

bool IsFastKernel(Op op) {
  return op.operand_count() > 0 && !op.has_effect() && HasKnownShapes(op) &&
         FindEntry<TdmDecomposition>(TDM_INTERFACE_DECOMPOSITION, op.name()) != nullptr;
}

KeyedValues ByName(const Values& values) {
  KeyedValues keyed;
  for (const Value value : values) keyed[value.name()] = value;
  return keyed;
}

// Gives the worst of the kernel's errors. `samples` show what rounding does to this result, and `unit` is the largest
// unit roundoff in the decomposition.
ErrorPoint WorstError(const Tensor& actual, const Tensor& exact, const std::vector<Tensor>& samples, double unit) {
  // Rounding to 16 bits swamps the rest. In float32, another formula or order of sums has other errors altogether.
  const bool is_narrow = unit > UnitRoundoff(DType::kF32);
  const double bound = is_narrow ? 4 : 64;
  // A trend counts if chance would not give it in this many standard deviations, and it is at least this many units.
  constexpr double kDeviations = 6;
  const double least_trend = (is_narrow ? 0.25 : 256) * unit;
  double noise = unit * Norm(exact);
  ErrorProfile usual;
  for (const Tensor& sample : samples) {
    const ErrorProfile profile = ProfileOfErrors(sample, exact, 0);
    noise = std::max(noise, Noise(sample, exact));
    usual.largest = std::max(usual.largest, profile.largest);
    usual.slope.size = std::max(usual.slope.size, profile.slope.size);
    usual.offset.size = std::max(usual.offset.size, profile.offset.size);
  }
  const ErrorProfile own = ProfileOfErrors(actual, exact, bound * unit);
  const auto trend = [&](ErrorProfile::Trend found, ErrorProfile::Trend expected, const char* test) {
    return ErrorPoint{.error = found.size,
                      .bound = std::max({bound * expected.size, kDeviations * found.deviation, least_trend}),
                      .test = test};
  };
  const double factor = SmallSampleFactor(exact.elements());
  const double rms_noise = noise / std::sqrt(static_cast<double>(std::max<int64_t>(exact.elements(), 1)));
  return std::ranges::max(
      {ErrorPoint{.error = Distance(actual, exact, samples[0]), .bound = bound * factor * noise, .test = "kernel"},
       ErrorPoint{.error = own.largest,
                  .bound = bound * factor * std::max(usual.largest, rms_noise),
                  .test = "kernel element"},
       trend(own.slope, usual.slope, "kernel slope"), trend(own.offset, usual.offset, "kernel offset")},
      {}, &ErrorPoint::share);
}

}  // namespace

KernelChecks::KernelChecks(Comparison& comparison, Program reference, Program tested) : comparison_(comparison) {
  constexpr int64_t kGroupBytes = 256 << 20;
  Peers& peers = comparison.peers;
  const Role role = comparison.tested.role();
  Keys seen;
  for (const Op op : reference.ops()) {
    if (IsFastKernel(op)) seen.insert(SignatureOf(op));
  }
  std::vector<Op> ops = tested.ops();
  std::erase_if(ops, [&](Op op) { return !IsFastKernel(op) || !seen.insert(SignatureOf(op)).second; });
  // The program communicates, so every rank runs it as often as the rank that has most groups.
  for (auto next = ops.begin(); peers.Any(next != ops.end());) {
    Group& group = groups_.emplace_back();
    KeyedValues fetched;
    for (int64_t bytes = 0; next != ops.end() && bytes < kGroupBytes; ++next) {
      const Slice alone{.taps = ByName(next->results()), .cuts = ByName(next->operands()), .keeps_effects = false};
      group.kernels.push_back({*next, {peers, role, tested, alone, /*is_shared=*/false}});
      for (const KeyedValues& values : {alone.taps, alone.cuts}) {
        for (const auto& [name, value] : values)
          bytes += fetched.emplace(name, value).second ? value.type().bytes() : 0;
      }
    }
    group.fetching.emplace(peers, role, tested, Slice{.taps = fetched});
  }
}

std::optional<Fault> KernelChecks::Run(const Tensors& inputs) {
  comparison_.peers.link().Announce("checking each kernel");
  std::optional<Fault> own;
  for (Group& group : groups_) {
    const Tensors values = group.fetching.value().Run(inputs);
    for (Kernel& kernel : group.kernels) {
      if (!own) own = Check(kernel, values);
    }
  }
  return comparison_.findings.Agree(own);
}

std::optional<Fault> KernelChecks::Check(Kernel& kernel, const Tensors& values) {
  const auto is_finite = [&](Value operand) { return AllFinite(values.at(operand.name()).tensor); };
  if (!std::ranges::all_of(kernel.op.operands(), is_finite) || !kernel.alone.ObstacleToWidening().empty())
    return std::nullopt;
  const Tensors exact = kernel.alone.Run(values, {Variation::kWide});
  const Tensors decomposed = kernel.alone.Run(values, {Variation::kDecomposed});
  const Module meaning = kernel.alone.program().module().Clone();
  Decompose(meaning);
  const double unit = UnitRoundoff(NarrowestFloat(meaning.main()));
  for (const auto& [name, shard] : exact) {
    const Shard& actual = values.at(name);
    const Tensor& plain = decomposed.at(name).tensor;
    if (!IsFloat(plain.dtype()) || Identical(actual.tensor, plain) || !AllFinite(plain) || !AllFinite(shard.tensor))
      continue;
    std::vector<Tensor> samples = {plain, Converted(shard.tensor, plain.dtype())};
    ErrorPoint point = WorstError(actual.tensor, shard.tensor, samples, unit);
    if (point.share() > 1) {
      // Before blaming the kernel, see how far the result moves with its operands' last bits, and near a zero.
      samples.push_back(
          kernel.alone.Run(values, {Variation::kDecomposed, 1, false, UnitRoundoff(DType::kF32) * 2}).at(name).tensor);
      const Tensor moved = kernel.alone.Run(values, {Variation::kAbsoluteErrors}).at(name).tensor;
      point = WorstError(actual.tensor, shard.tensor, samples, unit);
      if (point.test != "kernel slope" && point.test != "kernel offset") point.bound += 4 * Noise(moved, actual.tensor);
    }
    if (point.share() <= 1) continue;
    const int rank = comparison_.peers.rank();
    const int64_t step = comparison_.tested.step();
    Fault fault{.key = name,
                .blame = {"", std::string(kernel.op.name()), name, rank, step, LocationOf(kernel.op),
                          kernel.op.get<std::string>("scope", "")}};
    SetWorstElement(decomposed.at(name), actual, FindDifferences(plain, actual.tensor).worst, fault.blame);
    fault.blame.ir_after = Excerpt(kernel.op);
    fault.message = absl::StrFormat(
        "the kernel of %s on rank %d at step %d does not do what its decomposition says, for '%s'\n"
        "  The error, %.3g, is %.3g times the bound '%s', %.3g.",
        kernel.op.name(), rank, step, name, point.error, point.share(), point.test, point.bound);
    fault.point = {name, fault.blame.op, rank, step, point.error, point.bound, point.test};
    return fault;
  }
  return std::nullopt;
}

}  // namespace tandem::harness::compare
