// How the ranks of a check talk to each other: through the job's own communicator, in small programs of their own.
#ifndef TESTING_HARNESS_JUDGE_PEERS_H_
#define TESTING_HARNESS_JUDGE_PEERS_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tandem/executor.h"
#include "testing/harness/judge/tensors.h"

namespace tandem::harness::judge {

// All ranks must make the same calls in the same order.
class Peers {
 public:
  // `announce` tells the launcher what this rank is doing.
  Peers(const ExecutorOptions& options, std::function<void(const std::string&)> announce);

  int rank() const { return rank_; }
  int size() const { return size_; }
  const Executor& executor() const { return executor_; }
  const std::string& device() const { return device_; }
  // Whether programs whose schedule is not under test had better run on the host, which has the same kernels.
  bool prefers_host() const { return device_ == "sim"; }
  void Announce(const std::string& phase) const { announce_(phase); }

  bool Any(bool own);
  // By rank. Nones cost least.
  std::vector<Attr> Gather(const Attr& own);
  Keys Union(const Keys& own);
  std::vector<Frame> GatherFrames(const Frame& own);

  // The parts of the ranks' tensors that this rank wants. It gets its own copy of a part if it has one. What nobody
  // has, or has with another whole shape, is left out.
  Tensors Move(const Tensors& held, const Frame& wanted);

 private:
  Module NewModule() const;
  Tensor AllGather(const Tensor& own);
  // By rank.
  std::vector<std::string> GatherBytes(std::string_view own);
  // Each part goes to or comes from the rank that is paired with it.
  std::vector<Tensor> Exchange(const std::vector<std::pair<int, Tensor>>& sends,
                               const std::vector<std::pair<int, Type>>& receives);

  Executor executor_;
  int rank_;
  int size_;
  std::string device_;
  std::function<void(const std::string&)> announce_;
  // Gives an attribute a binary form.
  Module carrier_;
  // By what they send and receive. The executor keeps their plans.
  std::map<std::string, Module> programs_;
};

}  // namespace tandem::harness::judge

#endif  // TESTING_HARNESS_JUDGE_PEERS_H_
