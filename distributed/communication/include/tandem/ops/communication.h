// Ops that talk to other ranks. docs/communication.md has their attributes, gradients and errors.
//
// `ring_id` names a group (Module::AddGroup; 0 is all ranks), and `peer` and `root` are positions in it. A `reduction`
// is "sum", "max", "min", "product" or "mean". An op built under a StreamGuard with a stream other than 0 overlaps
// computation.
#ifndef TANDEM_OPS_COMMUNICATION_H_
#define TANDEM_OPS_COMMUNICATION_H_

#include <string>
#include <vector>

#include "tandem/ops/builder.h"

namespace tandem {

inline Value AllReduce(Operand x, const std::string& reduction = "sum", int ring_id = 0) {
  return Build("all_reduce", x, {}, {{"reduction", reduction}, {"ring_id", ring_id}}).result();
}
// Reduces each value on its own, in one call.
inline Values AllReduce(const Values& values, const std::string& reduction = "sum", int ring_id = 0,
                        Location at = Location::Here()) {
  Require(!values.empty(), "all_reduce needs at least one operand");
  return values[0]
      .program()
      .Create("all_reduce", values, {{"reduction", reduction}, {"ring_id", ring_id}}, at)
      .results();
}

// Joins the members' values, which have one shape, along `axis` in group order.
inline Value AllGather(Operand x, int axis = 0, int ring_id = 0) {
  return Build("all_gather", x, {}, {{"axis", axis}, {"ring_id", ring_id}}).result();
}
// Reduces, and gives member i the i-th of equal parts along `axis`.
inline Value ReduceScatter(Operand x, int axis = 0, const std::string& reduction = "sum", int ring_id = 0) {
  return Build("reduce_scatter", x, {}, {{"axis", axis}, {"reduction", reduction}, {"ring_id", ring_id}}).result();
}
// The root's `x`. On the other members, only the type of `x` matters.
inline Value Broadcast(Operand x, int root, int ring_id = 0) {
  return Build("broadcast", x, {}, {{"root", root}, {"ring_id", ring_id}}).result();
}
// The root gets the reduction, and the other members get zeros.
inline Value Reduce(Operand x, int root, const std::string& reduction = "sum", int ring_id = 0) {
  return Build("reduce", x, {}, {{"root", root}, {"reduction", reduction}, {"ring_id", ring_id}}).result();
}
// Sends member i the i-th of equal parts along `split_axis`, and joins what comes along `concat_axis`.
inline Value AllToAll(Operand x, int split_axis, int concat_axis, int ring_id = 0) {
  return Build("all_to_all", x, {}, {{"split_axis", split_axis}, {"concat_axis", concat_axis}, {"ring_id", ring_id}})
      .result();
}
// Sends member i a part of the length `send_sizes[i]` along `axis`, and joins the parts that come, which have the
// lengths `recv_sizes`. A length may be 0.
inline Value UnevenAllToAll(Operand x, int axis, const Shape& send_sizes, const Shape& recv_sizes, int ring_id = 0) {
  const Attrs attrs{{"split_axis", axis},
                    {"concat_axis", axis},
                    {"send_sizes", send_sizes},
                    {"recv_sizes", recv_sizes},
                    {"ring_id", ring_id}};
  return Build("all_to_all", x, {}, attrs).result();
}
inline void Barrier(Target program, int ring_id = 0) {
  program.Create("barrier", {}, {{"ring_id", ring_id}}, program.at);
}

// Waits for the matching receive. With `dynamic_shape` on both sides, the shape travels with the elements.
inline void Send(Operand x, int peer, int ring_id = 0, bool dynamic_shape = false) {
  Build("send", x, {}, {{"peer", peer}, {"ring_id", ring_id}, {"dynamic_shape", dynamic_shape}});
}
// With `dynamic_shape`, the message settles the shape, and the number of dimensions too.
inline Value Recv(Target program, const Type& type, int peer, int ring_id = 0, bool dynamic_shape = false) {
  const Attrs attrs{{"peer", peer},
                    {"ring_id", ring_id},
                    {"dynamic_shape", dynamic_shape},
                    {"out_shape", type.shape},
                    {"dtype", type.dtype}};
  return program.Create("recv", {}, attrs, program.at).result();
}
// Receives in place: see Rebind.
inline Value RecvInto(Value& x, int peer, int ring_id = 0, bool dynamic_shape = false, Location at = Location::Here()) {
  Rebind(x, Recv({x.program(), at}, x.type(), peer, ring_id, dynamic_shape));
  return x;
}

struct Outgoing {
  Value value;
  int peer;
};
struct Incoming {
  Type type;
  int peer;
};

// Sends and receives that make progress together, so that no order of them can block; a rank may be its own peer.
// Messages between two ranks match in order, whether the other side is an exchange, a send or a recv.
inline Values Exchange(Target program, const std::vector<Outgoing>& sends, const std::vector<Incoming>& receives,
                       int ring_id = 0) {
  Values operands;
  std::vector<int> send_peers;
  for (const Outgoing& send : sends) {
    operands.push_back(send.value);
    send_peers.push_back(send.peer);
  }
  std::vector<int> recv_peers;
  std::vector<Shape> out_shapes;
  std::vector<DType> dtypes;
  for (const Incoming& receive : receives) {
    recv_peers.push_back(receive.peer);
    out_shapes.push_back(receive.type.shape);
    dtypes.push_back(receive.type.dtype);
  }
  const Attrs attrs{{"send_peers", send_peers},
                    {"recv_peers", recv_peers},
                    {"out_shapes", out_shapes},
                    {"dtypes", dtypes},
                    {"ring_id", ring_id}};
  return program.Create("exchange", operands, attrs, program.at).results();
}

}  // namespace tandem

#endif  // TANDEM_OPS_COMMUNICATION_H_
