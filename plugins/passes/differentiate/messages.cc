#include "plugins/passes/differentiate/messages.h"

#include <algorithm>
#include <vector>

namespace tandem {
namespace {

// The rank that an operand goes to, or that a result comes from.
int PeerRank(Op message, const char* peers, int index) {
  const int peer = message.is("exchange") ? message.get<std::vector<int>>(peers).at(index) : message.get<int>("peer");
  return message.program().module().Group(message.get<int>("ring_id", 0)).at(peer);
}

// The collective whose result is the loss, or a function of that result alone. It may be null.
Op SharingOp(Value loss) {
  Op op = loss.producer();
  while (!op.communicates() && op.operand_count() == 1) op = op.operand(0).producer();
  return Replicates(op) ? op : Op();
}

}  // namespace

Messages::Messages(Op marker) {
  const Module module = marker.program().module();
  const Op sharing = SharingOp(marker.operand(0));
  Crossings shared;
  for (Op op = marker.program().first(); op != marker; op = op.next()) {
    if (op == sharing) shared.Cross(op);
    if (!ReturnsGradients(op)) continue;
    if (!shared.on_every_path.empty() && Covers(shared, module, op.get<int>("ring_id", 0))) {
      after_loss_.insert(op);
      continue;
    }
    for (int i = 0; i < op.operand_count(); ++i) {
      sends_ |= IsFloat(op.operand(i).dtype()) && PeerRank(op, "send_peers", i) != module.rank();
    }
  }
}

bool Messages::ReturnsGradients(Op op) const {
  if (!IsMessage(op) || !op.get<bool>("differentiable", true) || after_loss_.contains(op)) return false;
  const auto is_float = [](Value value) { return IsFloat(value.dtype()); };
  return std::ranges::any_of(op.operands(), is_float) || std::ranges::any_of(op.results(), is_float);
}

void Messages::RequireOneLoss(Op message, int result, const Crossings& crossings) const {
  const Module module = message.program().module();
  const int peer = PeerRank(message, "recv_peers", result);
  if (!crossings.has_own_path || peer == module.rank()) return;
  if (!std::ranges::all_of(crossings.on_some_path, [&](int ring_id) { return Covers(crossings, module, ring_id); })) {
    RefuseAmbiguousLoss("the loss depends on what it receives both through a later collective and directly");
  }
  const auto has_peer = [&](int ring_id) { return std::ranges::count(module.Group(ring_id), peer) > 0; };
  if (!sends_ || std::ranges::any_of(crossings.on_every_path, has_peer)) return;
  if (Covers(crossings, module, message.get<int>("ring_id", 0))) return;
  RefuseAmbiguousLoss(
      "this rank's own loss depends on what it receives, while other ranks' may depend on what it sends");
}

}  // namespace tandem
