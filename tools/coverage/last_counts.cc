// gcov writes a process's counts in exit(). This writes them also when it leaves by _exit or by a signal, by standing
// in for the functions of the C library that lead there.
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <initializer_list>

extern "C" void __gcov_dump();
extern "C" void __gcov_reset();

namespace {

// SIGKILL cannot be caught, so this one goes first. A process that does not know it ignores it.
constexpr int kBeforeKill = SIGURG;

// The process may go on, and be counted further.
void WriteCounts() {
  __gcov_dump();
  __gcov_reset();
}

void WriteCountsAndDie(int number) { raise(number == kBeforeKill ? SIGKILL : number); }

void LetChildWriteCounts(pid_t child) {
  constexpr int kMostMilliseconds = 10000;
  for (int waited = 0; waited < kMostMilliseconds; ++waited) {
    siginfo_t ended{};
    if (waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid != 0) return;
    if (waited == 0) syscall(SYS_kill, child, kBeforeKill);
    usleep(1000);
  }
}

[[gnu::constructor]] void CatchFatalSignals() {
  for (const int number : {SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGSEGV, SIGTERM, kBeforeKill}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_DFL) continue;
    action.sa_handler = WriteCountsAndDie;
    action.sa_flags = SA_RESETHAND | SA_NODEFER;
    sigaction(number, &action, nullptr);
  }
}

}  // namespace

extern "C" void _exit(int status) {
  WriteCounts();
  _Exit(status);
}

extern "C" int raise(int number) noexcept {
  WriteCounts();
  return pthread_kill(pthread_self(), number);
}

extern "C" int kill(pid_t process, int number) noexcept {
  if (process == getpid()) {
    WriteCounts();
  } else if (number == SIGKILL) {
    // A negative number names a group, by its leader.
    LetChildWriteCounts(std::abs(process));
  }
  return static_cast<int>(syscall(SYS_kill, process, number));
}
