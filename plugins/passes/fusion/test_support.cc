#include "plugins/passes/fusion/test_support.h"

#include <cmath>

#include "tandem/executor.h"

namespace tandem {
namespace {

Module Parse(const std::string& text) { return Module::Parse("tandem 2\n" + text); }

}  // namespace

std::string OpsAfter(const std::string& pass, const std::string& text, int world_size) {
  const Module module = AfterPass(pass, text, world_size);
  std::string names;
  for (const std::string& name : OpNames(module.main())) {
    if (name != "input" && name != "output") names += (names.empty() ? "" : " ") + name;
  }
  return names;
}

Attrs RandomFeeds(const std::string& text) {
  const Module module = Parse(text);
  Attrs feeds;
  double phase = 0;
  for (const Op op : module.main().ops()) {
    if (!op.is("input")) continue;
    const Type type = op.result().type();
    std::vector<double> values(type.elements());
    for (size_t i = 0; i < values.size(); ++i) {
      phase += 1;
      values[i] = 2 * std::sin(phase * phase);
      if (type.dtype == DType::kBool) values[i] = values[i] > 0 || i % type.shape.back() == 0 ? 1 : 0;
    }
    feeds.set(op.get<std::string>("name"), Tensor::FromValues(type, values));
  }
  return feeds;
}

::testing::AssertionResult FusesInto(const std::string& pass, const std::string& text, const std::string& ops,
                                     double tolerance) {
  if (const std::string left = OpsAfter(pass, text); left != ops) {
    return ::testing::AssertionFailure() << pass << " left " << left << "\nin place of " << ops;
  }
  const Attrs feeds = RandomFeeds(text);
  if (tolerance == 0) return KeepsResults(pass, text, feeds);
  const Attrs off = Executor().Run(Parse(text).main(), feeds);
  const Attrs on = Executor().Run(AfterPass(pass, text).main(), feeds);
  for (const auto& [name, value] : off) {
    const Tensor wanted = value.AsTensor();
    const auto found = on.get<Tensor>(name.c_str());
    for (int64_t i = 0; i < wanted.elements(); ++i) {
      const double error = found.type() == wanted.type() ? std::abs(found.at(i) - wanted.at(i)) : NAN;
      if (error <= tolerance * (1 + std::abs(wanted.at(i)))) continue;
      return ::testing::AssertionFailure() << Str("'", name, "' is ", wanted.type(), " ", wanted.values(), " without ",
                                                  pass, ", and ", found.type(), " ", found.values(), " with it");
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace tandem
