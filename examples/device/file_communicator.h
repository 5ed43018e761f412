// A small communicator. A message is a file in the rendezvous folder, and every collective is made of messages.
#ifndef EXAMPLES_DEVICE_FILE_COMMUNICATOR_H_
#define EXAMPLES_DEVICE_FILE_COMMUNICATOR_H_

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "tandem/communicator.h"

namespace example {

// Integers wrap around, and a NaN wins a maximum or a minimum.
template <class T>
T Combine(int reduction, T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (reduction == TDM_MAX) return a > b || std::isnan(a) ? a : b;
  if (reduction == TDM_MIN) return a < b || std::isnan(a) ? a : b;
  return reduction == TDM_PRODUCT ? Wrapping(a) * Wrapping(b) : Wrapping(a) + Wrapping(b);
}

// Reduces the members' parts in the order of the group, so every member gets the same bits.
template <class T>
void ReduceParts(int reduction, const std::vector<std::string>& parts, int64_t count, T* results) {
  using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  for (int64_t i = 0; i < count; ++i) {
    Wide total = 0;
    for (size_t member = 0; member < parts.size(); ++member) {
      T element;
      std::memcpy(&element, parts[member].data() + i * sizeof(T), sizeof(T));
      total = member == 0 ? Wide(element) : Combine<Wide>(reduction, total, element);
    }
    results[i] = static_cast<T>(reduction == TDM_MEAN ? total / Wide(parts.size()) : total);
  }
}

class FileCommunicator {
 public:
  explicit FileCommunicator(tandem::CommunicatorOptions options) : options_(std::move(options)) {}

  void Run(const TdmCollective& call, void* /*stream*/) {
    if (call.kind == TDM_EXCHANGE) return Exchange(call);
    if (call.kind == TDM_BARRIER) return Barrier(call);
    for (int i = 0; i < call.transfer_count; ++i) Transfer(call, call.transfers[i]);
  }

 private:
  static size_t BytesOf(const TdmTransfer& transfer) {
    return transfer.count * SizeOf(static_cast<tandem::DType>(transfer.dtype));
  }

  // A send never waits, so doing all the sends first cannot deadlock.
  void Exchange(const TdmCollective& call) {
    for (const bool sends : {true, false}) {
      for (int i = 0; i < call.transfer_count; ++i) {
        const TdmTransfer& message = call.transfers[i];
        if ((message.sends != 0) != sends) continue;
        const int peer = call.group[message.peer];
        const size_t bytes = BytesOf(message);
        if (sends) Send(peer, static_cast<const char*>(message.source), bytes);
        if (!sends) Receive(peer, bytes).copy(static_cast<char*>(message.destination), bytes);
      }
    }
  }

  void Barrier(const TdmCollective& call) { AllToAll(call, nullptr, 0, 0); }

  void Transfer(const TdmCollective& call, const TdmTransfer& transfer) {
    const size_t bytes = BytesOf(transfer);
    const auto* source = static_cast<const char*>(transfer.source);
    auto* destination = static_cast<char*>(transfer.destination);
    if (call.kind == TDM_BROADCAST) {
      const int root = call.group[call.root];
      for (int i = 0; root == options_.rank && i < call.group_size; ++i) Send(call.group[i], source, bytes);
      Receive(root, bytes).copy(destination, bytes);
      return;
    }
    const bool scatters = call.kind == TDM_REDUCE_SCATTER || call.kind == TDM_ALL_TO_ALL;
    const std::vector<std::string> parts = AllToAll(call, source, bytes, scatters ? bytes : 0);
    if (call.kind == TDM_ALL_GATHER || call.kind == TDM_ALL_TO_ALL) {
      for (const std::string& part : parts) destination += part.copy(destination, bytes);
    } else if (call.kind != TDM_REDUCE || call.group[call.root] == options_.rank) {
      tandem::VisitDType(static_cast<tandem::DType>(transfer.dtype), [&](auto zero) {
        ReduceParts(call.reduction, parts, transfer.count, static_cast<decltype(zero)*>(transfer.destination));
      });
    }
  }

  // Sends member i the bytes at `source + i * stride`, and gives what each member sent here.
  std::vector<std::string> AllToAll(const TdmCollective& call, const char* source, size_t bytes, size_t stride) {
    for (int i = 0; i < call.group_size; ++i) Send(call.group[i], source + i * stride, bytes);
    std::vector<std::string> parts;
    for (int i = 0; i < call.group_size; ++i) parts.push_back(Receive(call.group[i], bytes));
    return parts;
  }

  // Both sides count the messages from one rank to another, and so agree on the name of the next.
  std::string NextPath(int from, int to) {
    return tandem::Str(options_.rendezvous, "/", from, "_", to, "_", message_counts_[{from, to}]++);
  }

  void Send(int peer, const char* data, size_t bytes) {
    if (peer == options_.rank) {
      to_self_.emplace_back(data, data + bytes);
      return;
    }
    // The file gets its name once it is whole.
    const std::string path = NextPath(options_.rank, peer);
    const std::string draft = path + ".draft";
    if (!std::ofstream(draft, std::ios::binary).write(data, bytes).flush() ||
        std::rename(draft.c_str(), path.c_str()) != 0) {
      tandem::Fail(tandem::Code::kUnavailable, "cannot write ", path);
    }
  }

  std::string Receive(int peer, size_t bytes) {
    std::string message;
    if (peer == options_.rank) {
      tandem::Require(!to_self_.empty(), "rank ", peer, " expects a message from itself, but sent none");
      message = std::move(to_self_.front());
      to_self_.erase(to_self_.begin());
    } else {
      message = TakeFile(NextPath(peer, options_.rank), peer);
    }
    tandem::Require(message.size() == bytes, "rank ", peer, " sent ", message.size(), " bytes, not ", bytes);
    return message;
  }

  std::string TakeFile(const std::string& path, int peer) const {
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + std::chrono::duration<double>(options_.timeout);
    std::ifstream file;
    while (file.open(path, std::ios::binary | std::ios::ate), !file.is_open()) {
      if (options_.timeout > 0 && Clock::now() > deadline) {
        tandem::Fail(tandem::Code::kDeadlineExceeded, "rank ", options_.rank, " timed out waiting for rank ", peer);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    std::string message(file.tellg(), '\0');
    if (!file.seekg(0).read(message.data(), message.size())) {
      tandem::Fail(tandem::Code::kUnavailable, "cannot read ", path);
    }
    std::remove(path.c_str());
    return message;
  }

  tandem::CommunicatorOptions options_;
  std::map<std::pair<int, int>, int64_t> message_counts_;
  // A job of one rank has no rendezvous folder, so a rank's messages to itself stay in memory.
  std::vector<std::string> to_self_;
};

}  // namespace example

#endif  // EXAMPLES_DEVICE_FILE_COMMUNICATOR_H_
