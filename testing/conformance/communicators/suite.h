// What the tests of the communicator suite share.
#ifndef TESTING_CONFORMANCE_COMMUNICATORS_SUITE_H_
#define TESTING_CONFORMANCE_COMMUNICATORS_SUITE_H_

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <filesystem>
#include <functional>
#include <span>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "tandem/executor.h"
#include "tandem/ops/communication.h"
#include "tandem/plugin.h"

namespace tandem::conformance {

struct Transport {
  std::string communicator;
  std::string device;

  // This names the cases, and GoogleTest's names cannot hold the dot of "acme.ring".
  friend void PrintTo(const Transport& self, std::ostream* out) {
    std::string name = self.communicator + "_" + self.device;
    std::ranges::replace_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
    *out << name;
  }
};

// The variable lists COMMUNICATOR:DEVICE with commas between. tandem_communicator_test sets it.
inline auto AllTransports() {
  const char* chosen = std::getenv("TANDEM_TEST_TRANSPORTS");
  std::istringstream list(chosen == nullptr ? "shm:cpu,shm:sim" : chosen);
  std::vector<Transport> transports;
  for (Transport next; std::getline(list, next.communicator, ':') && std::getline(list, next.device, ',');) {
    transports.push_back(next);
  }
  return testing::ValuesIn(transports);
}

// The rank of this process if mpirun has started several, and otherwise -1.
inline int OwnProcess() {
  const char* size = std::getenv("OMPI_COMM_WORLD_SIZE");
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  return size == nullptr || rank == nullptr || std::stoi(size) == 1 ? -1 : std::stoi(rank);
}

inline constexpr DType kAllTypes[] = {DType::kF16, DType::kBF16, DType::kF32,  DType::kF64, DType::kI8,  DType::kU8,
                                      DType::kI32, DType::kI64,  DType::kBool, DType::kI16, DType::kU32, DType::kU64};

inline Tensor F32(const Shape& shape, const std::vector<double>& values) {
  return Tensor::FromValues({DType::kF32, shape}, values);
}
inline Tensor F32(double value) { return F32({}, {value}); }

// Bits that differ by `seed`, with NaNs among the floats.
inline Tensor Pattern(const Type& type, int seed) {
  Tensor tensor(type);
  uint32_t state = seed;
  for (uint8_t& byte : std::span(static_cast<uint8_t*>(tensor.raw()), tensor.bytes())) {
    state = state * 1664525U + 1013904223U;
    byte = state >> (type.dtype == DType::kBool ? 31 : 24);
  }
  return tensor;
}

// One rank's executor, and the program that it is building.
struct Rank {
  explicit Rank(const ExecutorOptions& options)
      : index(options.rank), world_size(options.world_size), executor(options) {
    NewModule();
  }

  void NewModule() {
    module = Module();
    module.set("rank", index);
    module.set("world_size", world_size);
    main = module.main();
    feeds = {};
  }

  Value Feed(const Tensor& tensor) {
    const std::string name = Str("feed", feeds.size());
    feeds.set(name, tensor);
    return main.Input(name, tensor.type());
  }

  std::vector<Tensor> Run(const Values& fetches = {}) const {
    return executor.Run(main, feeds, std::vector<Fetch>(fetches.begin(), fetches.end()));
  }
  Tensor Get(Value value) const { return Run({value})[0]; }

  int index;
  int world_size;
  Executor executor;
  Module module;
  Program main;
  Attrs feeds;
};

// A GPU for each rank if there are enough for every job, and otherwise the first for all, which only processes can
// share.
inline int DeviceIndex(const std::string& device, int rank) {
  const auto& table = GetEntry<TdmDevice>(TDM_INTERFACE_DEVICE, device);
  if (table.size < TDM_END_OF(TdmDevice, count) || table.count == nullptr) return 0;
  int32_t count = 0;
  ThrowIfError(table.count(&count));
  return OwnProcess() < 0 || count >= std::stoi(std::getenv("OMPI_COMM_WORLD_SIZE")) ? rank : 0;
}

// Runs a job whose ranks are threads, which is the quick way to run many cases. Under mpirun, each process has one.
inline void OnThreads(const Transport& transport, int world_size, const std::function<void(Rank&)>& body,
                      double timeout = 150) {
  static std::atomic<int> jobs = 0;
  const int process = OwnProcess();
  std::string folder = testing::TempDir() + "ranks_XXXXXX";
  if (process < 0) {
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
  } else {
    const char* job = std::getenv("PMIX_NAMESPACE");
    folder = Str(testing::TempDir(), "ranks_", job == nullptr ? "" : job, "_", jobs++);
    std::filesystem::create_directory(folder);
  }
  std::vector<std::thread> threads;
  for (int index = 0; index < world_size; ++index) {
    if (process >= 0 && process != index) continue;
    threads.emplace_back([&, index] {
      SCOPED_TRACE(Str("rank ", index));
      try {
        Rank rank({.device = transport.device,
                   .device_index = DeviceIndex(transport.device, index),
                   .seed = index,
                   .rank = index,
                   .world_size = world_size,
                   .communicator = transport.communicator,
                   .rendezvous = world_size == 1 ? "" : folder,
                   .timeout = timeout});
        body(rank);
      } catch (const Error& error) {
        ADD_FAILURE() << error.what();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  if (process < 0) std::filesystem::remove_all(folder);
}

class ThreadedTest : public testing::TestWithParam<Transport> {
 protected:
  static void OnRanks(int world_size, const std::function<void(Rank&)>& body, double timeout = 150) {
    OnThreads(GetParam(), world_size, body, timeout);
  }
};

}  // namespace tandem::conformance

#endif  // TESTING_CONFORMANCE_COMMUNICATORS_SUITE_H_
