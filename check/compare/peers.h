// Lets the ranks of a comparison talk to each other. It runs small programs on the job's own communicator.
#ifndef CHECK_COMPARE_PEERS_H_
#define CHECK_COMPARE_PEERS_H_

#include <map>
#include <string>
#include <vector>

#include "check/compare/tensors.h"
#include "check/launch/worker_link.h"
#include "tandem/executor.h"

namespace tandem::harness::compare {

// All ranks must make the same calls in the same order.
class Peers {
 public:
  Peers(const Executor& executor, const Job& job, WorkerLink& link);

  int rank() const { return rank_; }
  int size() const { return size_; }
  const Executor& executor() const { return executor_; }
  const std::string& device() const { return device_; }
  // Such a device is slow on purpose, so programs whose schedule is not under test run on the host instead.
  bool device_varies_schedules() const { return device_varies_schedules_; }
  WorkerLink& link() const { return link_; }

  bool Any(bool own);
  // Gives each rank's value, by rank. It may be whatever a message's field may be, and an empty optional costs least.
  template <class T>
  std::vector<T> Gather(const T& own) {
    std::vector<T> all;
    for (const Attr& each : GatherAttrs(internal::MessageToAttr(own)))
      all.push_back(internal::MessageFromAttr<T>(each));
    return all;
  }
  Keys Union(const Keys& own);
  std::vector<Boxes> GatherBoxes(const Boxes& own);

  // Fetches the parts of the ranks' tensors that this rank wants. It gets its own copy of a part if it has one. What
  // nobody has, or has with another whole shape, is left out.
  Tensors Move(const Tensors& held, const Boxes& wanted);

 private:
  std::vector<Attr> GatherAttrs(const Attr& own);
  Module NewModule() const;
  Tensor AllGather(const Tensor& own);
  std::vector<std::string> GatherBytes(std::string_view own);
  // Each part goes to or comes from the rank that is paired with it.
  std::vector<Tensor> Exchange(const std::vector<std::pair<int, Tensor>>& sends,
                               const std::vector<std::pair<int, Type>>& receives);

  const Executor& executor_;
  WorkerLink& link_;
  int rank_;
  int size_;
  std::string device_;
  bool device_varies_schedules_;
  // The programs that communicate, by what they send and receive. The executor keeps their plans.
  std::map<std::string, Module> programs_;
};

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_PEERS_H_
