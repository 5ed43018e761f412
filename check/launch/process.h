// A worker, as the process that watches it sees it.
#ifndef CHECK_LAUNCH_PROCESS_H_
#define CHECK_LAUNCH_PROCESS_H_

#include <sys/types.h>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "check/launch/context.h"
#include "check/launch/worker_link.h"

namespace tandem::harness {

// Owns a file descriptor. It is never one of the standard streams, which a caller may have closed and a worker
// replaces.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  // It is -1 if there is none.
  int number() const { return number_; }
  operator int() const { return number_; }

 private:
  int number_ = -1;
};

// A worker on this host or another. It is killed, with its children, when this object goes.
class WatchedWorker {
 public:
  using LineHandler = std::function<void(const std::string& line)>;

  WatchedWorker() = default;
  WatchedWorker(const WatchedWorker&) = delete;
  WatchedWorker& operator=(const WatchedWorker&) = delete;
  virtual ~WatchedWorker() = default;

  // The worker must not be busy.
  void Assign(const JobFiles& files);
  // Says that no more jobs will come, upon which the worker exits.
  virtual void Dismiss() = 0;
  // Takes in what the worker has written, and notices its end. Never blocks. Returns whether the worker has moved on.
  virtual bool Update(const LineHandler& on_output) = 0;
  // These become readable when the worker has printed, is done or has ended. If there are none, it must be polled.
  virtual std::vector<int> descriptors() const { return {}; }

  // Whether it has a job that it has not reported as done.
  bool busy() const { return busy_; }
  bool ended() const { return exit_status_ || !loss_.empty(); }
  // The status from waitpid, once the worker has exited.
  const std::optional<int>& exit_status() const { return exit_status_; }
  // If the worker's host can no longer be heard, this says so.
  const std::string& loss() const { return loss_; }
  const Phase& phase() const { return phase_; }
  // The last lines that it printed in its current job, each on a new line. Warnings are left out, since they have
  // been passed on.
  std::string LastOutput() const;

 protected:
  virtual void Send(const JobFiles& files) = 0;
  void NoteOutput(const std::string& line);

  bool busy_ = false;
  std::optional<int> exit_status_;
  std::string loss_;
  Phase phase_;

 private:
  std::deque<std::string> last_lines_;
};

// A child of this process. It dies with the thread that started it.
class WorkerProcess final : public WatchedWorker {
 public:
  // Starts the program. The rank that `options` wrap keeps the terminal, and another's output goes to its job's log.
  WorkerProcess(const WorkerProgram& program, const LaunchOptions& options, int rank);
  // Forks this process, which must have only one thread. The copy counts as busy, and `link` is set in the copy alone.
  WorkerProcess(int rank, LineHandler on_message, std::unique_ptr<WorkerLink>& link);
  ~WorkerProcess() override;

  void Dismiss() override;
  bool Update(const LineHandler& on_output) override;
  std::vector<int> descriptors() const override;

 private:
  struct Pipe {
    Descriptor descriptor;
    std::string partial_line;
  };
  // The descriptors that the child gets.
  struct ChildEnds {
    Descriptor output;
    Descriptor socket;
    Descriptor board;
  };

  ChildEnds OpenChannels();
  // Returns whether this is the child.
  bool Fork(const ChildEnds& ends);
  // Returns whether anything was read. A line that grows longer than `longest` is handed on in parts.
  static bool Read(Pipe& pipe, size_t longest, const LineHandler& on_line);
  void Send(const JobFiles& files) override;
  void Kill();

  int rank_;
  bool interactive_ = false;
  LineHandler on_message_;
  pid_t pid_ = -1;
  Descriptor log_;
  Pipe output_;
  Pipe socket_;
  std::unique_ptr<PhaseBoard> board_;
};

// Gives the text of the warning, if glog has marked a line of a worker's output as one.
std::optional<std::string> WarningIn(const std::string& line);

// The number of cores that this process may run on.
int CoreCount();

// Seconds on the monotonic clock.
double Now();

// Sleeps until one of the descriptors is readable, or for a short while. Where news has to be polled for, the while
// grows with the time since the last news.
void WaitForNews(const std::vector<int>& descriptors, bool must_poll, double last_news);

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_PROCESS_H_
