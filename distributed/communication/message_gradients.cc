// The gradients of `send`, `recv` and `exchange`: each floating-point message is answered by its gradient.
//
// The peer waits for that answer, so the pass `differentiate` calls these rules even if no result has a gradient and no
// operand needs one.
#include "distributed/communication/attributes.h"
#include "distributed/communication/registration.h"
#include "tandem/ops/communication.h"
#include "tandem/ops/creation.h"

namespace tandem::communication {
namespace {

Value GradientOrZeros(const GradientRequest& request, int result) {
  const Value gradient = request.result_gradients[result];
  return gradient ? gradient : Zeros(request.op.program(), request.op.result(result).type());
}

Values SendGradient(const GradientRequest& request) {
  const Op op = request.op;
  return {Recv(op.program(), op.operand(0).type(), op.get<int>("peer"), RingOf(op))};
}

Values RecvGradient(const GradientRequest& request) {
  Send(GradientOrZeros(request, 0), request.op.get<int>("peer"), RingOf(request.op));
  return {};
}

// The lists are reversed, because a peer that has an op for each of these messages answers the last one first.
Values ExchangeGradient(const GradientRequest& request) {
  const Op op = request.op;
  const auto send_peers = op.get<std::vector<int>>("send_peers", {});
  const auto recv_peers = op.get<std::vector<int>>("recv_peers", {});
  std::vector<Outgoing> sends;
  for (int i = op.result_count() - 1; i >= 0; --i) {
    if (IsFloat(op.result(i).dtype())) sends.push_back({GradientOrZeros(request, i), recv_peers[i]});
  }
  std::vector<Incoming> receives;
  for (int i = op.operand_count() - 1; i >= 0; --i) {
    if (IsFloat(op.operand(i).dtype())) receives.push_back({op.operand(i).type(), send_peers[i]});
  }
  const Values received = Exchange(op.program(), sends, receives, RingOf(op));
  Values gradients(op.operand_count());
  auto next = received.rbegin();
  for (int i = 0; i < op.operand_count(); ++i) {
    if (IsFloat(op.operand(i).dtype())) gradients[i] = *next++;
  }
  return gradients;
}

}  // namespace

void AddMessageGradients(Registrar& registrar) {
  AddGradient(registrar, "send", SendGradient);
  AddGradient(registrar, "recv", RecvGradient);
  AddGradient(registrar, "exchange", ExchangeGradient);
}

}  // namespace tandem::communication
