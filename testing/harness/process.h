// A worker, as the launcher sees it.
#ifndef TESTING_HARNESS_PROCESS_H_
#define TESTING_HARNESS_PROCESS_H_

#include <sys/types.h>

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "testing/harness/options.h"
#include "testing/harness/work_folder.h"
#include "testing/harness/worker_link.h"

namespace tandem::harness {

// On this host or another. It is killed, with its children, when this object goes.
class WatchedWorker {
 public:
  using LineHandler = std::function<void(const std::string& line)>;

  WatchedWorker() = default;
  WatchedWorker(const WatchedWorker&) = delete;
  WatchedWorker& operator=(const WatchedWorker&) = delete;
  virtual ~WatchedWorker() = default;

  // It must not be busy.
  void Assign(const LaunchFiles& files);
  // Says that no more jobs will come, upon which it exits.
  virtual void Dismiss() = 0;
  // Takes in what the worker has written, and notices its end. Never blocks. Returns whether it moved on.
  virtual bool Update(const LineHandler& on_output) = 0;
  // The descriptors that are readable when it has printed, is done or has ended. If there are none, it must be polled.
  virtual std::vector<int> descriptors() const { return {}; }

  // Whether it has a job that it has not reported as done.
  bool busy() const { return busy_; }
  bool ended() const { return exit_status_ || !loss_.empty(); }
  // As from waitpid, once it has exited.
  const std::optional<int>& exit_status() const { return exit_status_; }
  // If its host can no longer be heard, says so.
  const std::string& loss() const { return loss_; }
  // Empty until the worker has announced one for its job.
  const std::string& phase() const { return phase_; }
  std::string LastOutput() const;

 protected:
  virtual void Send(const LaunchFiles& files) = 0;
  void NoteOutput(const std::string& line);

  bool busy_ = false;
  std::optional<int> exit_status_;
  std::string loss_;
  std::string phase_;

 private:
  std::deque<std::string> last_lines_;
};

// A child of this process. It dies with the thread that started it.
class WorkerProcess final : public WatchedWorker {
 public:
  // The rank that `options` wrap keeps the terminal. Another's output goes to the log of its job.
  WorkerProcess(std::vector<std::string> command, const LaunchOptions& options, int rank);
  ~WorkerProcess() override;

  void Dismiss() override;
  bool Update(const LineHandler& on_output) override;
  std::vector<int> descriptors() const override;

 private:
  struct Pipe {
    int descriptor = -1;
    std::string partial_line;
  };

  static void Drain(Pipe& pipe, const LineHandler& on_line);
  void Send(const LaunchFiles& files) override;
  void Kill();

  int rank_;
  bool interactive_;
  pid_t pid_ = -1;
  int log_ = -1;
  Pipe output_;
  Pipe socket_;
  std::optional<PhaseBoard> board_;
};

// Seconds on the monotonic clock.
double Now();

// Sleeps until one of the descriptors is readable, or for a short while. Where news has to be polled for, the while
// grows with the time since the last news.
void WaitForNews(const std::vector<int>& descriptors, bool must_poll, double last_news);

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_PROCESS_H_
