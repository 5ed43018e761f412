#include "core/compiler/pass_list.h"

#include <algorithm>

#include "core/compiler/conflicts.h"
#include "core/device/device.h"
#include "core/registry/options.h"

namespace tandem::core {
namespace {

using Passes = std::vector<ListedPass>;

// Rules are between pairs of passes.
constexpr size_t kMaxPasses = 1000;

ListedPass Parse(const std::string& spec, int index, const Stages& stages) {
  const size_t colon = spec.find(':');
  const std::string name = spec.substr(0, colon);
  const auto& pass = GetRegistered<TdmPass>(TDM_INTERFACE_PASS, name);
  const std::string subject = Str("the pass '", name, "'");
  return {spec,
          name,
          &pass,
          InContext([&] { return subject; }, [&] { return stages.Index(pass.stage); }),
          index,
          ParseOptions(subject, {pass.options, static_cast<size_t>(pass.option_count)},
                       colon == std::string::npos ? "" : std::string_view(spec).substr(colon + 1))};
}

Passes ParseList(const Attrs& options, bool base, const Stages& stages) {
  const auto specs = options.get<std::vector<std::string>>(base ? "base_passes" : "passes", {});
  Require(specs.size() <= kMaxPasses, "a list may have ", kMaxPasses, " passes, but this one has ", specs.size());
  Passes passes;
  for (const std::string& spec : specs) {
    const ListedPass& added = passes.emplace_back(Parse(spec, base ? -1 : static_cast<int>(passes.size()), stages));
    Require(added.pass->required == 0, "the pass '", added.name,
            "' is part of every compilation, and cannot be asked for");
  }
  return passes;
}

template <class Wanted>
Passes Registered(const Stages& stages, const Wanted& wanted) {
  Passes passes;
  for (const Registration& registration : Registrations(TDM_INTERFACE_PASS)) {
    if (wanted(*static_cast<const TdmPass*>(registration.entry)))
      passes.push_back(Parse(registration.name, -1, stages));
  }
  std::ranges::sort(passes, {}, &ListedPass::name);
  return passes;
}

bool Names(const char* const* list, std::string_view name) {
  for (; list != nullptr && *list != nullptr; ++list) {
    if (*list == name) return true;
  }
  return false;
}

// "" if the pass can run.
std::string SelfCheck(const ListedPass& listed, const Attr& target) {
  if (listed.pass->check == nullptr) return "";
  try {
    ThrowIfError(listed.pass->check(listed.pass->data, Attr(listed.options).c(), target.c()));
    return "";
  } catch (const Error& error) {
    return Str("the pass '", listed.name, "' cannot run: ", error.what());
  }
}

// Why `a` must precede `b`, apart from their slots; "" if it need not.
std::string DeclaredOrder(const ListedPass& a, const ListedPass& b) {
  if (Names(a.pass->before, b.name)) return Str("'", a.name, "' must precede '", b.name, "'");
  if (Names(b.pass->after, a.name)) return Str("'", b.name, "' must follow '", a.name, "'");
  if (a.stage != b.stage || b.pass->kind != TDM_PASS_FUSION || a.pass->kind == TDM_PASS_FUSION) return "";
  return Str("'", b.name, "' is a fusion pass, so it must follow '", a.name, "'");
}

std::string SlotOrder(const ListedPass& a, const ListedPass& b) {
  if (a.stage == b.stage) return Str("'", a.name, "' declares a lower order than '", b.name, "'");
  return Str("'", a.name, "' runs in the stage '", a.pass->stage, "', before the stage '", b.pass->stage, "' of '",
             b.name, "'");
}

// The first `chained` passes keep their order.
Rules RulesOf(const Passes& passes, int chained) {
  const auto count = static_cast<int>(passes.size());
  Rules rules(count);
  for (int i = 0; i < count; ++i) {
    for (int j = 0; j < count; ++j) {
      if (i == j) continue;
      const ListedPass& a = passes[i];
      const ListedPass& b = passes[j];
      if (Names(a.pass->excludes, b.name)) rules.Exclude(i, j, Str("'", a.name, "' excludes '", b.name, "'"));
      if (std::string reason = DeclaredOrder(a, b); !reason.empty()) rules.Order(i, j, std::move(reason));
      if (a.slot() < b.slot()) rules.Order(i, j, SlotOrder(a, b));
      if (j == i + 1 && j < chained) rules.Order(i, j, Str("the base pass '", a.name, "' precedes '", b.name, "'"));
    }
  }
  return rules;
}

constexpr const char* kRemedy = "; change the list, or let --auto-solve-conflict do so";

void RequireNoConflict(const Rules& rules, const Rules::Set& among) {
  const Rules::Conflict conflict = rules.FindConflict(among);
  Require(conflict.passes.empty(), conflict.reason, kRemedy);
}

// Makes the passes from `first` on keep their given order within each slot.
void BindToGivenOrder(const Passes& passes, int first, Rules& rules) {
  for (int j = first; j < std::ssize(passes); ++j) {
    for (int i = first; i < j; ++i) {
      if (passes[i].slot() != passes[j].slot()) continue;
      if (const std::string* reason = rules.WhyBefore(j, i)) Fail(Code::kInvalidArgument, *reason, kRemedy);
      rules.Order(i, j, Str("'", passes[i].name, "' is listed before '", passes[j].name, "'"));
    }
  }
}

Attrs Notice(const ListedPass& listed, bool dropped, const std::string& message) {
  return {{"name", listed.name}, {"index", listed.index}, {"dropped", dropped}, {"message", message}};
}

// Adds `more` to a list that is already solved, and that keeps its passes and their order.
void Merge(PassList& list, const Passes& more, bool auto_solve, const Attr& target) {
  if (more.empty()) return;
  Passes all = std::exchange(list.passes, {});
  const auto first = static_cast<int>(all.size());
  for (const ListedPass& listed : more) {
    const std::string objection = SelfCheck(listed, target);
    Require(auto_solve || objection.empty(), objection);
    if (objection.empty()) {
      all.push_back(listed);
    } else {
      list.notices.push_back(Notice(listed, true, Str("dropped '", listed.name, "': ", objection)));
    }
  }

  Rules rules = RulesOf(all, first);
  Rules::Set kept(all.size(), true);
  if (auto_solve) {
    kept = rules.LargestSet(kept, first);
  } else {
    // Before the given order is bound too, since no other order would mend such a conflict.
    RequireNoConflict(rules, kept);
    BindToGivenOrder(all, first, rules);
    RequireNoConflict(rules, kept);
  }
  for (int pass = first; pass < std::ssize(all); ++pass) {
    if (kept[pass]) continue;
    Rules::Set with_it = kept;
    with_it[pass] = true;
    list.notices.push_back(
        Notice(all[pass], true, Str("dropped '", all[pass].name, "': ", rules.FindConflict(with_it).reason)));
  }

  const std::vector<int> order = rules.Sorted(kept);
  int latest_listed = -1;
  for (auto pass = order.begin(); pass != order.end(); ++pass) {
    list.passes.push_back(all[*pass]);
    if (*pass >= first && *pass < latest_listed) {
      // It was held back by the last pass that it has to wait for.
      const int awaited = *std::find_if(std::make_reverse_iterator(pass), order.rend(),
                                        [&](int earlier) { return rules.WhyBefore(earlier, *pass) != nullptr; });
      list.notices.push_back(Notice(
          all[*pass], false,
          Str("moved '", all[*pass].name, "' after '", all[awaited].name, "': ", *rules.WhyBefore(awaited, *pass))));
    }
    latest_listed = std::max(latest_listed, *pass);
  }
}

}  // namespace

Attrs PassList::ToAttrs() const {
  std::vector<std::string> specs;
  std::vector<std::string> names;
  for (const ListedPass& listed : passes) {
    specs.push_back(listed.spec);
    names.push_back(listed.name);
  }
  return {{"passes", specs}, {"names", names}, {"notices", notices}};
}

PassList SolvePasses(const Attrs& options, const Stages& stages) {
  const Attr target = DescribeTarget(options);
  PassList list;
  for (const bool base : {true, false}) {
    Merge(list, ParseList(options, base, stages), options.get("auto_solve_conflict", false), target);
  }
  return list;
}

std::vector<std::string> RecommendPasses(const Attrs& options, const Stages& stages) {
  const Attr target = DescribeTarget(options);
  const auto device = target.AsDict().get<std::string>("device");
  const char* kernel_target = GetDeviceEntry(device).kernel_target;
  Passes candidates = Registered(stages, [&](const TdmPass& pass) {
    return pass.required == 0 && (Names(pass.recommended_for, device) || Names(pass.recommended_for, kernel_target));
  });
  PassList list = SolvePasses(options, stages);
  const Passes given = list.passes;
  const auto is_given = [&](const ListedPass& listed) {
    return std::ranges::count(given, listed.pass, &ListedPass::pass) > 0;
  };
  std::erase_if(candidates, is_given);
  Merge(list, candidates, true, target);
  std::erase_if(list.passes, is_given);
  return list.ToAttrs().get<std::vector<std::string>>("names");
}

std::vector<ListedPass> RequiredPasses(const Stages& stages) {
  return Registered(stages, [](const TdmPass& pass) { return pass.required != 0; });
}

Attr DescribeTarget(const Attrs& options) {
  auto device = options.get<std::string>("device", "");
  auto communicator = options.get<std::string>("communicator", "");
  if (device.empty()) device = HostDeviceName();
  if (communicator.empty() && !device.empty()) communicator = GetDeviceEntry(device).default_communicator;
  return Attrs{{"device", device}, {"communicator", communicator}};
}

}  // namespace tandem::core
