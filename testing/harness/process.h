// A worker, as the launcher sees it.
#ifndef TESTING_HARNESS_PROCESS_H_
#define TESTING_HARNESS_PROCESS_H_

#include <sys/types.h>

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "testing/harness/work_folder.h"

namespace tandem::harness {

// It dies with the thread that started it, and is killed, with its children, when this object goes.
class WorkerProcess {
 public:
  using LineHandler = std::function<void(const std::string& line)>;

  // An interactive worker keeps the terminal. Another's output goes to its log.
  WorkerProcess(const std::vector<std::string>& command, const LaunchFiles& files, int rank, bool interactive);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  // The descriptors that are readable when Update has something to do.
  std::vector<int> descriptors() const;
  // Takes in what the worker has written, and notices its end. Never blocks. Returns whether its phase moved on.
  bool Update(const LineHandler& on_output);
  void Kill();

  // As from waitpid, once it has ended.
  const std::optional<int>& exit_status() const { return exit_status_; }
  // Empty until the worker has announced one.
  const std::string& phase() const { return phase_; }
  std::string LastOutput() const;

 private:
  struct Pipe {
    int descriptor = -1;
    std::string partial_line;
  };

  static void Drain(Pipe& pipe, const LineHandler& on_line);

  pid_t pid_ = -1;
  bool interactive_;
  int log_ = -1;
  Pipe output_;
  Pipe status_;
  std::optional<int> exit_status_;
  std::string phase_;
  std::deque<std::string> last_lines_;
};

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_PROCESS_H_
