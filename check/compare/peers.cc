#include "check/compare/peers.h"

#include <algorithm>
#include <bit>

#include "check/launch/placement.h"
#include "check/messages/wire.h"
#include "tandem/ops/communication.h"

namespace tandem::harness::compare {
namespace {

// Views the same bytes as another type, so that a communicator need carry only one.
Tensor Reinterpreted(const Tensor& tensor, Type type) {
  if (tensor.bytes() == 0) return Tensor(type);
  const Attr holder = tensor;
  DLTensor view = Tensor(Type{type.dtype, {0}}).ToDLPack();
  view.data = tensor.raw();
  view.strides = nullptr;
  view.ndim = type.rank();
  view.shape = type.shape.data();
  return Tensor::FromDLPack(view, holder.c().owner);
}

Type BytesFor(const Type& type) { return {DType::kU8, {type.bytes()}}; }

// The overlap has no elements if the boxes do not meet.
Box Overlap(const Box& a, const Box& b) {
  Box both = a;
  for (size_t i = 0; i < a.shape.size(); ++i) {
    both.offsets[i] = std::max(a.offsets[i], b.offsets[i]);
    const int64_t end = std::min(a.offsets[i] + a.shape[i], b.offsets[i] + b.shape[i]);
    both.shape[i] = std::max<int64_t>(0, end - both.offsets[i]);
  }
  return both;
}

bool Covers(const Box& outer, const Box& inner) {
  return outer.whole == inner.whole && Overlap(outer, inner).shape == inner.shape;
}

Shape Within(const Shape& origin, Shape offsets) {
  for (size_t i = 0; i < offsets.size(); ++i) offsets[i] -= origin[i];
  return offsets;
}

Tensor Cut(const Shard& shard, const Box& part) {
  if (part.shape == shard.tensor.shape()) return shard.tensor;
  if (ElementCount(part.shape) == 0) return Tensor(Type{shard.tensor.dtype(), part.shape});
  return shard.tensor.Block(Within(shard.offsets, part.offsets), part.shape);
}

struct Piece {
  int source;
  Box box;
};

// Says where the rank `receiver` gets the box from. Gives nothing if the ranks' shards do not make it up.
std::vector<Piece> PiecesOf(const std::string& key, const Box& wanted, const std::vector<Boxes>& held, int receiver) {
  std::vector<Piece> pieces;
  std::set<Box> seen;
  int64_t missing = ElementCount(wanted.shape);
  for (int turn = 0; turn < std::ssize(held) && missing > 0; ++turn) {
    const int source = (receiver + turn) % static_cast<int>(held.size());
    const auto found = held[source].find(key);
    if (found == held[source].end() || found->second.whole != wanted.whole) continue;
    const Box part = Overlap(wanted, found->second);
    if (ElementCount(part.shape) == 0 || !seen.insert(part).second) continue;
    pieces.push_back({source, part});
    missing -= ElementCount(part.shape);
  }
  return missing == 0 ? pieces : std::vector<Piece>();
}

}  // namespace

Peers::Peers(const Executor& executor, const Job& job, WorkerLink& link)
    : executor_(executor),
      link_(link),
      rank_(link.rank()),
      size_(job.world_size),
      device_(job.request.device),
      device_varies_schedules_(DeviceHas(device_, TDM_DEVICE_VARIES_SCHEDULES)) {}

Module Peers::NewModule() const {
  Module module;
  module.set("rank", rank_);
  module.set("world_size", size_);
  return module;
}

Tensor Peers::AllGather(const Tensor& own) {
  if (size_ == 1) return own;
  auto found = programs_.find(Str(own.type()));
  if (found == programs_.end()) {
    found = programs_.emplace(Str(own.type()), NewModule()).first;
    const Program main = found->second.main();
    const Value all = tandem::AllGather(main.Input("own", own.type()));
    if (device_varies_schedules_) all.producer().set("device", "cpu");
    main.Output("all", all);
  }
  return executor_.Run(found->second.main(), {{"own", own}}).get<Tensor>("all");
}

std::vector<Tensor> Peers::Exchange(const std::vector<std::pair<int, Tensor>>& sends,
                                    const std::vector<std::pair<int, Type>>& receives) {
  if (sends.empty() && receives.empty()) return {};
  std::string signature;
  std::vector<Attrs::Entry> feeds;
  for (const auto& [peer, tensor] : sends) {
    signature += Str(">", peer, ":", tensor.bytes());
    feeds.emplace_back(Str("part", feeds.size()), Reinterpreted(tensor, BytesFor(tensor.type())));
  }
  std::vector<Incoming> incoming;
  for (const auto& [peer, type] : receives) {
    signature += Str("<", peer, ":", type.bytes());
    incoming.push_back({BytesFor(type), peer});
  }
  const auto [entry, is_new] = programs_.try_emplace(signature, NewModule());
  const Program main = entry->second.main();
  if (is_new) {
    std::vector<Outgoing> outgoing;
    for (size_t i = 0; i < sends.size(); ++i) {
      outgoing.push_back({main.Input(feeds[i].first, BytesFor(sends[i].second.type())), sends[i].first});
    }
    const Values arrived = tandem::Exchange(main, outgoing, incoming);
    for (size_t i = 0; i < arrived.size(); ++i) main.Output(Str(i), arrived[i]);
    for (const Op op : main.ops()) {
      if (op.communicates() && device_varies_schedules_) op.set("device", "cpu");
    }
  }
  std::vector<Tensor> parts(receives.size());
  for (const auto& [name, bytes] : executor_.Run(main, Attrs(std::move(feeds)))) {
    const size_t index = std::stoul(name);
    parts[index] = Reinterpreted(bytes.AsTensor(), receives[index].second);
  }
  return parts;
}

std::vector<std::string> Peers::GatherBytes(std::string_view own) {
  if (size_ == 1) return {std::string(own)};
  constexpr size_t kHeader = sizeof(size_t);
  // Each slot starts with its message's length. Most messages fit the first round, and few sizes need few plans.
  for (size_t slot = 2048;;) {
    const Tensor padded = Tensor::Zeros({DType::kU8, {static_cast<int64_t>(slot)}});
    size_t length = own.size();
    std::memcpy(padded.raw(), &length, kHeader);
    own.copy(static_cast<char*>(padded.raw()) + kHeader, slot - kHeader);
    const Tensor slots = AllGather(padded);
    std::vector<std::string> all;
    size_t longest = 0;
    for (int rank = 0; rank < size_; ++rank) {
      const char* start = static_cast<const char*>(slots.raw()) + rank * slot;
      std::memcpy(&length, start, kHeader);
      longest = std::max(longest, length);
      all.emplace_back(start + kHeader, std::min(length, slot - kHeader));
    }
    if (kHeader + longest <= slot) return all;
    slot = std::bit_ceil(kHeader + longest);
  }
}

bool Peers::Any(bool own) { return std::ranges::count(GatherBytes(own ? "y" : ""), "y") > 0; }

std::vector<Attr> Peers::GatherAttrs(const Attr& own) {
  if (size_ == 1) return {own};
  const std::string bytes = own.is_none() ? "" : SerializeAttr(own);
  std::vector<Attr> all;
  for (const std::string& each : GatherBytes(bytes))
    all.push_back(each == bytes ? own : each.empty() ? Attr() : ParseAttr(each));
  return all;
}

Keys Peers::Union(const Keys& own) {
  Keys all;
  for (const auto& keys : Gather(std::vector<std::string>(own.begin(), own.end())))
    all.insert(keys.begin(), keys.end());
  return all;
}

std::vector<Boxes> Peers::GatherBoxes(const Boxes& own) {
  std::vector<ShardHeader> headers;
  for (const auto& [key, box] : own) headers.push_back({key, {}, box.shape, box.whole, box.offsets});
  std::vector<Boxes> by_rank;
  for (const std::vector<ShardHeader>& each : Gather(headers)) {
    Boxes& boxes = by_rank.emplace_back();
    for (const ShardHeader& header : each)
      boxes.emplace(header.name, Box{header.offsets, header.shape, header.global_shape});
  }
  return by_rank;
}

Tensors Peers::Move(const Tensors& held, const Boxes& wanted) {
  Tensors moved;
  Boxes lacking;
  for (const auto& [key, box] : wanted) {
    const auto found = held.find(key);
    if (found != held.end() && (Covers(BoxOf(found->second), box) || ElementCount(box.shape) == 0)) {
      moved[key] = {key, Cut(found->second, box), box.whole, box.offsets};
    } else {
      lacking.emplace(key, box);
    }
  }
  if (!Any(!lacking.empty())) return moved;

  const std::vector<Boxes> all_held = GatherBoxes(BoxesOf(held));
  const std::vector<Boxes> all_lacking = GatherBoxes(lacking);
  std::map<std::string, int64_t> own_dtypes;
  for (const auto& [key, shard] : held) own_dtypes[key] = static_cast<int64_t>(shard.tensor.dtype());
  const std::vector<std::map<std::string, int64_t>> dtypes = Gather(own_dtypes);

  std::vector<std::pair<int, Tensor>> sends;
  std::vector<std::pair<int, Type>> receives;
  std::vector<std::pair<std::string, Box>> places;
  for (int receiver = 0; receiver < size_; ++receiver) {
    for (const auto& [key, box] : all_lacking[receiver]) {
      for (const auto& [source, part] : PiecesOf(key, box, all_held, receiver)) {
        if (source == rank_) sends.emplace_back(receiver, Cut(held.at(key), part));
        if (receiver != rank_) continue;
        receives.emplace_back(source, Type{static_cast<DType>(dtypes[source].at(key)), part.shape});
        places.emplace_back(key, part);
      }
    }
  }
  for (const auto& [key, box] : lacking) {
    const auto holder = std::ranges::find_if(dtypes, [&](const auto& types) { return types.contains(key); });
    if (ElementCount(box.shape) > 0 || holder == dtypes.end()) continue;
    moved[key] = {key, Tensor(Type{static_cast<DType>(holder->at(key)), box.shape}), box.whole, box.offsets};
  }
  const std::vector<Tensor> parts = Exchange(sends, receives);
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto& [key, part] = places[i];
    const Box& box = lacking.at(key);
    const bool is_all = part.shape == box.shape;
    if (!moved.contains(key)) {
      moved[key] = {key, is_all ? parts[i] : Tensor(Type{parts[i].dtype(), box.shape}), box.whole, box.offsets};
    }
    if (!is_all) moved[key].tensor.SetBlock(Within(box.offsets, part.offsets), parts[i]);
  }
  return moved;
}

}  // namespace tandem::harness::compare
