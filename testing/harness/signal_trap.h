// Lets a program clean up before a signal ends it.
#ifndef TESTING_HARNESS_SIGNAL_TRAP_H_
#define TESTING_HARNESS_SIGNAL_TRAP_H_

#include <signal.h>

#include <atomic>
#include <iterator>

namespace tandem::harness {

// Stands for SIGINT, SIGTERM or SIGHUP while the stack unwinds. Whoever catches it last raises the signal again.
struct Interrupted {
  int signal;
};

// Holds those signals back while any trap lives. One that was never thrown is raised when the last trap goes.
class SignalTrap {
 public:
  SignalTrap() {
    if (traps_++ > 0) return;
    for (size_t i = 0; i < std::size(kSignals); ++i) {
      struct sigaction action{};
      action.sa_handler = [](int number) {
        if (number != SIGINT || !leaves_ctrl_c_) pending_ = number;
      };
      action.sa_flags = SA_RESTART;
      sigaction(kSignals[i], nullptr, &previous_[i]);
      if (previous_[i].sa_handler != SIG_IGN) sigaction(kSignals[i], &action, nullptr);
    }
  }
  SignalTrap(const SignalTrap&) = delete;
  SignalTrap& operator=(const SignalTrap&) = delete;
  ~SignalTrap() {
    if (--traps_ > 0) return;
    for (size_t i = 0; i < std::size(kSignals); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
    leaves_ctrl_c_ = false;
    if (const int number = pending_.exchange(0); number != 0) raise(number);
  }

  static bool has_pending() { return pending_ != 0; }
  static void ThrowIfInterrupted() {
    if (const int number = pending_.exchange(0); number != 0) throw Interrupted{number};
  }
  // In a debugger, Ctrl-C is for the debugger.
  static void LeaveCtrlC() { leaves_ctrl_c_ = true; }

 private:
  static constexpr int kSignals[] = {SIGINT, SIGTERM, SIGHUP};
  static inline struct sigaction previous_[std::size(kSignals)];
  static inline std::atomic<int> traps_;
  static inline std::atomic<int> pending_;
  static inline std::atomic<bool> leaves_ctrl_c_;
};

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_SIGNAL_TRAP_H_
