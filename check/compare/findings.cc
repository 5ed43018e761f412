#include "check/compare/findings.h"

#include <algorithm>
#include <unordered_map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "check/compare/rewrites.h"
#include "io/tensor_file.h"

namespace tandem::harness::compare {
namespace {

std::string Plural(int64_t count, const char* noun) { return Str(count, " ", noun, count == 1 ? "" : "s"); }

// Writes an element with enough digits to tell any two values of the type apart.
std::string Spell(const Tensor& tensor, int64_t position) {
  const int digits = !IsFloat(tensor.dtype()) ? 20 : tensor.dtype() == DType::kF64 ? 17 : 9;
  return absl::StrFormat("%.*g", digits, io::ExactAt(tensor, position));
}

int64_t Hash(const Tensor& tensor) { return static_cast<int64_t>(std::hash<std::string_view>()(io::BytesOf(tensor))); }

// The elements that the ranks' different shards hold between them.
int64_t Coverage(const std::vector<Boxes>& by_rank, const std::string& key) {
  std::set<Box> seen;
  int64_t elements = 0;
  for (const Boxes& boxes : by_rank) {
    const auto found = boxes.find(key);
    if (found != boxes.end() && seen.insert(found->second).second) elements += ElementCount(found->second.shape);
  }
  return elements;
}

// Gives this rank's box if it has one, and otherwise another rank's.
const Box* FindBox(const std::vector<Boxes>& by_rank, const std::string& key, int rank) {
  for (size_t turn = 0; turn < by_rank.size(); ++turn) {
    const Boxes& boxes = by_rank[(rank + turn) % by_rank.size()];
    if (const auto found = boxes.find(key); found != boxes.end()) return &found->second;
  }
  return nullptr;
}

void KeepWorse(const ErrorPoint& point, ErrorPoint& kept) {
  if (kept.test.empty() || point.share() > kept.share()) kept = point;
}

std::string DescribeBound(const ErrorPoint& point, const Tensor& reference) {
  constexpr double kLikeRounding = 1e-5;
  if (point.test == "exact") {
    return Str(
        "The passes say they are exact, so every bit must agree.",
        point.error <= kLikeRounding * Norm(reference) ? " One that reorders arithmetic declares kReassociates." : "");
  }
  if (point.bound == 0 || !std::isfinite(point.error)) return "No rounding explains that.";
  return absl::StrFormat("The error, %.3g, is %.3g times the bound '%s', %.3g.", point.error, point.share(), point.test,
                         point.bound);
}

}  // namespace

void SetWorstElement(const Shard& reference, const Shard& tested, int64_t position, Blame& blame) {
  blame.off = reference.tensor.at(position);
  blame.on = tested.tensor.at(position);
  const Shape& shape = tested.tensor.shape();
  Shape index = tested.offsets;
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] += position % shape[axis];
  blame.element = index;
}

std::string Findings::Without() const {
  return job_.task == Task::kCompareSharding ? "unsharded"
         : job_.request.against.empty()      ? "without the passes"
                                             : "in the model";
}

std::string Findings::With() const {
  return job_.task == Task::kCompareSharding ? "sharded" : job_.request.against.empty() ? "with them" : "in the other";
}

int Findings::Precedence(const std::string& key) const {
  return IsVariable(key) ? 2 : gradients_.contains(key) ? 1 : 0;
}

std::string Findings::Describe(const std::string& key) const {
  constexpr const char* kKinds[] = {"", "the gradient ", "the variable "};
  return Str(kKinds[Precedence(key)], "'", NameOf(key), "'");
}

void Findings::EnterSituation(const std::string& name, bool is_lenient) {
  peers_.link().EnterSituation(situation_ = name);
  is_lenient_ = is_lenient;
  has_finite_results_ = false;
}

void Findings::Begin(int64_t step, Program tested, const Keys& gradients) {
  step_ = step;
  gradients_ = gradients;
  if (std::exchange(program_, tested) == tested) return;
  producers_.clear();
  std::unordered_map<Op, int> positions;
  for (const Op op : tested.ops()) positions.emplace(op, positions.size());
  for (const auto& [key, value] : ResultsOf(tested)) {
    producers_[key] = {std::string(value.producer().name()), positions.at(value.producer())};
  }
}

Fault Findings::FaultIn(const std::string& key, const std::string& description) const {
  const auto producer = producers_.find(key);
  return {Str(Describe(key), " on rank ", peers_.rank(),
              step_ < 0 ? " after the startup program" : Str(" at step ", step_), ": ", description),
          key,
          {"", producer == producers_.end() ? "" : producer->second.first, NameOf(key), peers_.rank(), step_}};
}

std::string Findings::DescribeElements(const Shard& reference, const Shard& tested, Differences found,
                                       Blame& blame) const {
  SetWorstElement(reference, tested, found.worst, blame);
  return Str(found.count, " of ", tested.tensor.elements(), " elements differ\n  The worst is at ", *blame.element,
             ": ", Spell(reference.tensor, found.worst), " ", Without(), ", ", Spell(tested.tensor, found.worst), " ",
             With());
}

std::optional<Fault> Findings::Agree(const std::optional<Fault>& own) {
  std::optional<Fault> first;
  for (const std::optional<Fault>& fault : peers_.Gather(own)) {
    if (fault && (!first || Precedence(fault->key) < Precedence(first->key))) first = fault;
  }
  return first;
}

std::optional<Fault> Findings::FindShapeMismatch(const Tensors& reference, const Tensors& tested) {
  const std::vector<Boxes> reference_boxes = peers_.GatherBoxes(BoxesOf(reference));
  const std::vector<Boxes> tested_boxes = peers_.GatherBoxes(BoxesOf(tested));
  const auto count = [&](const Tensors& side) {
    return std::ranges::count_if(side, [&](const auto& entry) { return Precedence(entry.first) == 0; });
  };
  const std::string counts = Str(" (", count(reference), " outputs ", Without(), ", ", count(tested), " ", With(), ")");
  for (const auto& [key, shard] : Overlay(reference, tested)) {
    const Box* before = FindBox(reference_boxes, key, peers_.rank());
    const Box* after = FindBox(tested_boxes, key, peers_.rank());
    // A pass does not move an output to other ranks.
    const bool stays = Precedence(key) == 0 && job_.task != Task::kCompareSharding && job_.request.against.empty();
    if (before == nullptr || (stays && !reference.contains(key)))
      return FaultIn(key, Str("it is absent ", Without(), counts));
    if (after == nullptr && IsVariable(key) && job_.request.against.empty())
      return FaultIn(key, "the passes removed it, but a pass must keep every variable");
    if (after == nullptr || (stays && !tested.contains(key)))
      return FaultIn(key, Str("it is there only ", Without(), counts));
    if (before->whole != after->whole) {
      const DType dtype = shard.tensor.dtype();
      return FaultIn(key, Str("its type is ",
                              Type{reference.contains(key) ? reference.at(key).tensor.dtype() : dtype, before->whole},
                              " ", Without(), ", ", Type{dtype, after->whole}, " ", With()));
    }
    if (*before != *after && Coverage(tested_boxes, key) < ElementCount(after->whole)) {
      return FaultIn(key, Str("it is the part ", before->shape, " at ", before->offsets, " of ", before->whole, " ",
                              Without(), ", and ", after->shape, " at ", after->offsets, " ", With(),
                              ", which leaves some of it on no rank"));
    }
  }
  return std::nullopt;
}

// Another tool may leave an output to fewer ranks, as a pipeline does. That loses nothing only if their copies are
// equal.
std::optional<Fault> Findings::FindLostOutput(const Tensors& reference, const Tensors& tested) {
  Keys dropped = Except(KeysOf(reference), KeysOf(tested));
  std::erase_if(dropped, [&](const std::string& key) { return Precedence(key) != 0; });
  for (const auto& [key, kept] : peers_.Move(Only(reference, KeysOf(tested)), Only(BoxesOf(reference), dropped))) {
    if (!Identical(kept.tensor, reference.at(key).tensor))
      return FaultIn(key, Str("it is there only ", Without(), ", where it is no copy of another rank's"));
  }
  return std::nullopt;
}

std::optional<Fault> Findings::Align(Tensors& reference, const Tensors& tested) {
  if (peers_.Any(BoxesOf(reference) != BoxesOf(tested))) {
    if (auto fault = Agree(FindShapeMismatch(reference, tested))) return fault;
    if (!job_.request.against.empty()) {
      if (auto fault = Agree(FindLostOutput(reference, tested))) return fault;
    }
    reference = peers_.Move(reference, BoxesOf(tested));
  }
  std::optional<Fault> own;
  for (const auto& [key, shard] : tested) {
    if (own) break;
    if (!reference.contains(key)) {
      own = FaultIn(key, Str("no rank has the part at ", shard.offsets, " ", Without()));
    } else if (Precedence(key) == 0 && reference.at(key).tensor.dtype() != shard.tensor.dtype()) {
      own = FaultIn(key, Str("its type is ", reference.at(key).tensor.type(), " ", Without(), ", ", shard.tensor.type(),
                             " ", With()));
    }
  }
  return Agree(own);
}

ErrorPoint Findings::Record(const std::string& key, ErrorPoint point) {
  const auto& [op, position] = producers_[key];
  point.name = NameOf(key);
  point.op = op;
  point.rank = peers_.rank();
  point.step = step_;
  point.situation = situation_;
  if (!situation_.empty()) {
    KeepWorse(point, worst_in_situations_);
  } else if (step_ >= 0 || point.error > 0) {
    KeepWorse(point, by_step_[step_]);
    by_key_[key].first = position;
    KeepWorse(point, by_key_[key].second);
  }
  return point;
}

std::optional<Fault> Findings::ApplyBounds(const Points& points, const Tensors& reference, const Tensors& tested) {
  const std::string* worst = nullptr;
  const auto order = [&](const std::string& key) { return std::pair(Precedence(key), -points.at(key).share()); };
  for (const auto& [key, point] : points) {
    Record(key, point);
    if (point.share() > 1 && (worst == nullptr || order(key) < order(*worst))) worst = &key;
  }
  if (worst == nullptr) return Agree(std::nullopt);
  const Shard& before = reference.at(*worst);
  const Shard& after = tested.at(*worst);
  Fault fault = FaultIn(*worst, "");
  fault.message += Str(DescribeElements(before, after, FindDifferences(before.tensor, after.tensor), fault.blame),
                       "\n  ", DescribeBound(points.at(*worst), before.tensor));
  fault.point = Record(*worst, points.at(*worst));
  return Agree(fault);
}

std::optional<Fault> Findings::ApplyFixedRule(const Tensors& reference, const Tensors& tested) {
  const Tolerance& tolerance = job_.request.tolerance;
  std::optional<Fault> own;
  for (const auto& [key, after] : tested) {
    const Shard& before = reference.at(key);
    const FixedComparison found = CompareWithin(before.tensor, after.tensor, tolerance);
    Record(key, {.error = found.error, .bound = found.bound, .test = "fixed"});
    if (found.count == 0 || (own && producers_[own->key].second <= producers_[key].second)) continue;
    own = FaultIn(key, "");
    own->message += DescribeElements(before, after, found, own->blame);
    own->message += std::isnan(own->blame.off) && std::isnan(own->blame.on)
                        ? " (NaN equals nothing unless equal_nan is set)"
                        : Str(" (rtol ", tolerance.rtol, ", atol ", tolerance.atol, ")");
    own->point = by_key_.at(key).second;
  }
  return Agree(own);
}

std::optional<Fault> Findings::CompareReplicas(const Tensors& reference, const Tensors& tested, bool is_global) {
  if (peers_.size() == 1) return std::nullopt;
  // Copies that ought to be equal have the same `part`. This maps it to a hash of what this rank really holds.
  std::map<std::string, int64_t> own;
  std::map<std::string, std::string> keys;
  for (const auto& [key, shard] : tested) {
    if ((!is_global && !IsVariable(key)) || HasNan(shard.tensor)) continue;
    const std::string part =
        Str(Precedence(key), key, shard.offsets, shard.tensor.shape(), Hash(reference.at(key).tensor));
    own[part] = Hash(shard.tensor);
    keys[part] = key;
  }
  std::map<std::string, std::pair<int, int64_t>> firsts;
  std::optional<std::tuple<std::string, int, int>> mismatch;
  const std::vector<std::map<std::string, int64_t>> all = peers_.Gather(own);
  for (int rank = 0; rank < peers_.size(); ++rank) {
    for (const auto& [part, hash] : all[rank]) {
      const auto [first_rank, first_hash] = firsts.try_emplace(part, rank, hash).first->second;
      if (hash != first_hash && (!mismatch || part < std::get<0>(*mismatch))) mismatch = {part, first_rank, rank};
    }
  }
  if (!mismatch) return std::nullopt;
  const auto& [part, first_rank, rank] = *mismatch;
  const bool sends = peers_.rank() == first_rank;
  const bool receives = peers_.rank() == rank;
  const Tensors copy = sends || receives ? Only(tested, {keys.at(part)}) : Tensors();
  const Tensors other = peers_.Move(sends ? copy : Tensors(), receives ? BoxesOf(copy) : Boxes());
  if (!receives) return Agree(std::nullopt);
  const Shard& theirs = other.begin()->second;
  const Shard& ours = copy.begin()->second;
  const Differences found = FindDifferences(theirs.tensor, ours.tensor);
  Fault fault = FaultIn(keys.at(part), "");
  SetWorstElement(theirs, ours, found.worst, fault.blame);
  fault.message += Str("its replicas have parted in ", found.count, " of ", ours.tensor.elements(),
                       " elements\n  The worst is at ", *fault.blame.element, ": ", Spell(theirs.tensor, found.worst),
                       " on rank ", first_rank, ", ", Spell(ours.tensor, found.worst), " on rank ", rank);
  return Agree(fault);
}

std::optional<Fault> Findings::CompareSchedules(const Tensors& first, const Tensors& again, int schedule) {
  std::optional<Fault> own;
  for (const auto& [key, shard] : again) {
    const Shard& earlier = first.at(key);
    if (Identical(earlier.tensor, shard.tensor) || (own && Precedence(own->key) <= Precedence(key))) continue;
    own = FaultIn(key, "it depends on how the streams are scheduled, so two of them race");
    if (earlier.tensor.type() != shard.tensor.type()) continue;
    const int64_t worst = FindDifferences(earlier.tensor, shard.tensor).worst;
    SetWorstElement(earlier, shard, worst, own->blame);
    own->message += Str("; at ", *own->blame.element, " it is ", Spell(earlier.tensor, worst), " on schedule 0, and ",
                        Spell(shard.tensor, worst), " on schedule ", schedule);
  }
  return Agree(own);
}

void Findings::Count(const Tensors& reference, const Tensors& tested) {
  for (const auto& [key, shard] : tested) {
    const Tensor& before = reference.at(key).tensor;
    bit_exact_ = bit_exact_ && Identical(before, shard.tensor);
    has_finite_results_ = has_finite_results_ || (Precedence(key) < 2 && AllFinite(before));
    if (step_ < 0 || !situation_.empty()) continue;
    has_elements_ |= shard.tensor.elements() > 0;
    if (counted_.insert(key).second) compared_[Precedence(key)].push_back(key);
    if (job_.request.tolerance.equal_nan || is_lenient_ || Precedence(key) > 0 || !HasNan(before)) continue;
    MarkUntested(Str(Describe(key), " has a NaN on both sides at step ", step_,
                     ", which shows nothing; give --equal-nan if that is meant"));
  }
}

void Findings::Note(const std::string& note) {
  if (std::ranges::find(notes_, note) == notes_.end()) notes_.push_back(note);
}

void Findings::MarkUntested(const std::string& reason) {
  if (why_untested_.empty()) why_untested_ = reason;
}

CheckResult Findings::Conclude(const std::optional<Fault>& fault, int64_t steps) {
  CheckResult own;
  own.message = why_untested_;
  own.bit_exact = bit_exact_;
  own.notes = notes_;
  own.margin = worst_in_situations_;
  for (const auto& entry : by_step_) own.by_step.push_back(entry.second);
  std::multimap<int, ErrorPoint> in_order;
  for (const auto& entry : by_key_) in_order.insert(entry.second);
  for (const auto& entry : in_order) own.by_op.push_back(entry.second);

  CheckResult all;
  all.bit_exact = !fault;
  std::map<std::string, size_t> places;
  for (const CheckResult& part : peers_.Gather(own)) {
    all.bit_exact &= part.bit_exact;
    if (!part.message.empty()) MarkUntested(part.message);
    for (const std::string& note : part.notes) Note(note);
    KeepWorse(part.margin.value(), worst_in_situations_);
    for (const ErrorPoint& point : part.by_step) KeepWorse(point, by_step_[point.step]);
    for (const ErrorPoint& point : part.by_op) {
      const auto [place, is_new] = places.try_emplace(point.name, all.by_op.size());
      KeepWorse(point, is_new ? all.by_op.emplace_back() : all.by_op[place->second]);
    }
  }
  all.notes = notes_;
  for (const auto& [step, point] : by_step_) {
    all.by_step.push_back(point);
    KeepWorse(point, all.margin ? *all.margin : all.margin.emplace());
  }
  if (all.margin && worst_in_situations_.error > 0) KeepWorse(worst_in_situations_, *all.margin);
  if (fault) {
    all.situation = situation_;
    all.verdict = fault->verdict;
    all.message = fault->message;
    all.blame = fault->blame;
    all.margin = fault->point;
    return all;
  }

  std::vector<std::string> kinds;
  for (int kind = 0; const char* noun : {"output", "gradient", "variable"}) {
    const Keys keys = peers_.Union({compared_[kind].begin(), compared_[kind].end()});
    if (!keys.empty()) kinds.push_back(Plural(std::ssize(keys), noun));
    ++kind;
  }
  if (!peers_.Any(has_elements_)) MarkUntested("the model has no outputs to compare; give it some, or use --fetch");
  all.verdict = why_untested_.empty() ? Verdict::kSame : Verdict::kUntested;
  all.message = !why_untested_.empty() ? why_untested_
                                       : Str(absl::StrJoin(kinds, ", "), " over ", Plural(steps, "step"), " on ",
                                             Plural(peers_.size(), "rank"), " agree ",
                                             all.bit_exact           ? "bit for bit"
                                             : job_.request.measured ? "within rounding"
                                                                     : "within the tolerance");
  return all;
}

}  // namespace tandem::harness::compare
