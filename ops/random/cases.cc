// The op cases of the random family.
#include <array>
#include <cmath>
#include <numbers>
#include <string>

#include "tandem/ops/random.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

// The number at `position` for a module's first random op, in the first run of its main program.
double Unit(int64_t position) {
  std::array<uint32_t, 4> counter = {static_cast<uint32_t>(position / 4), 0, /*key=*/0, /*step=*/1};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {static_cast<uint32_t>((second >> 32) ^ counter[1] ^ (kCaseSeed + round * 0x9E3779B9)),
               static_cast<uint32_t>(second), static_cast<uint32_t>((first >> 32) ^ counter[3] ^ (round * 0xBB67AE85)),
               static_cast<uint32_t>(first)};
  }
  return std::ldexp(counter[position % 4] >> 8, -24);
}

double Normal(int64_t position) {
  const double radius = std::sqrt(-2 * std::log(1 - Unit(position / 2 * 2)));
  const double angle = 2 * std::numbers::pi * Unit(position / 2 * 2 + 1);
  return radius * (position % 2 == 0 ? std::cos(angle) : std::sin(angle));
}

Arrays ByPosition(const Shape& shape, const std::function<double(int64_t)>& element) {
  int64_t position = 0;
  return {MakeArray(shape, [&](const Shape&) { return element(position++); })};
}

void AddCases(const std::string& suffix, const Shape& shape) {
  const bool large = ElementCount(shape) > 1000;
  const std::vector<DType> dtypes = large ? std::vector{DType::kF32} : FloatDTypes();
  AddOpCase({.name = "random_uniform" + suffix,
             .inputs = {},
             .build = [=](const CaseGraph& x) { return Values{RandomUniform(x.program, {x.dtype, shape}, -1, 3)}; },
             .expect = [=](const Arrays&) { return ByPosition(shape, [](int64_t i) { return 4 * Unit(i) - 1; }); },
             .dtypes = dtypes,
             .large = large});
  // Normal numbers have the precision of a float in every type.
  AddOpCase({.name = "random_normal" + suffix,
             .inputs = {},
             .build = [=](const CaseGraph& x) { return Values{RandomNormal(x.program, {x.dtype, shape}, 1, 0.25)}; },
             .expect = [=](const Arrays&) { return ByPosition(shape, [](int64_t i) { return 1 + Normal(i) / 4; }); },
             .dtypes = {DType::kF32, DType::kBF16},
             .large = large});
  AddOpCase({.name = "dropout" + suffix,
             .inputs = {{.shape = shape}},
             .build = [](const CaseGraph& x) { return Values{Dropout(x[0], 0.25)}; },
             .expect =
                 [=](const Arrays& x) {
                   return ByPosition(shape, [&](int64_t i) { return Unit(i) < 0.25 ? 0 : x[0].values[i] / 0.75; });
                 },
             .dtypes = dtypes,
             .large = large});
}

const OpCases kCases([] {
  AddCases("", {3, 5, 7});
  AddCases("_0d", {});
  AddCases("_empty", {3, 0});
  AddCases("_large", {40001});
});

}  // namespace
}  // namespace tandem
