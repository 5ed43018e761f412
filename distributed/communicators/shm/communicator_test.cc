// What is particular to shared memory, with threads as ranks and no core. The behaviour that every communicator owes is
// in testing/conformance/communicators.
#include "distributed/communicators/shm/communicator.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <map>
#include <numeric>
#include <random>
#include <thread>

#include "distributed/communicators/common/reduce.h"
#include "testing/support/matchers.h"

namespace tandem::communicators::shm {
namespace {

using Floats = std::vector<float>;
using Ranks = std::vector<int32_t>;

constexpr int64_t kSlotFloats = kMaxSlotBytes / sizeof(float);

// Of many magnitudes, so that the order of a sum shows.
Floats Noise(int rank, int64_t count, int salt = 0) {
  std::minstd_rand random(1 + rank + 1000 * salt);
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random()) / static_cast<float>(1 << random() % 20);
  return values;
}

Floats SumInOrder(const Ranks& group, int64_t count, int salt = 0) {
  Floats sum(count);
  for (const int rank : group) {
    const Floats addend = Noise(rank, count, salt);
    for (int64_t i = 0; i < count; ++i) sum[i] += addend[i];
  }
  return sum;
}

Floats Block(const Floats& values, int index, int64_t count) {
  return {values.begin() + index * count, values.begin() + (index + 1) * count};
}

TdmTransfer InPlace(Floats& x) { return {x.data(), x.data(), std::ssize(x), TDM_F32, 0, 0}; }
TdmTransfer To(int peer, const Floats& x) { return {x.data(), nullptr, std::ssize(x), TDM_F32, peer, 1}; }
TdmTransfer From(int peer, Floats& x) { return {nullptr, x.data(), std::ssize(x), TDM_F32, peer, 0}; }

struct Rank {
  Rank(const std::string& folder, int rank, int world_size, double timeout = 60)
      : index(rank), world(world_size), communicator(folder, rank, world_size, timeout) {
    std::iota(world.begin(), world.end(), 0);
  }
  void RunIn(const Ranks& group, int kind, const std::vector<TdmTransfer>& transfers = {}, int root = 0) {
    communicator.Run({sizeof(TdmCollective), kind, TDM_SUM, group.data(), static_cast<int32_t>(group.size()), root,
                      transfers.data(), static_cast<int32_t>(transfers.size()), "the label"});
  }
  void Run(int kind, const std::vector<TdmTransfer>& transfers = {}, int root = 0) {
    RunIn(world, kind, transfers, root);
  }

  int index;
  Ranks world;
  Communicator communicator;
};

// The bytes that the segments open in this process take, by inode.
std::map<ino_t, int64_t> OpenSegments() {
  std::map<ino_t, int64_t> segments;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    struct stat status{};
    if (std::filesystem::read_symlink(entry, ignored).string().starts_with("/memfd:tandem-shm") &&
        stat(entry.path().c_str(), &status) == 0) {
      segments[status.st_ino] = status.st_blocks * 512;
    }
  }
  return segments;
}

class ShmTest : public testing::Test {
 protected:
  ShmTest() { EXPECT_NE(mkdtemp(folder_.data()), nullptr); }
  ~ShmTest() override {
    EXPECT_TRUE(OpenSegments().empty());
    std::filesystem::remove_all(folder_);
  }

  // The folder is reused, which takes a world of the same size; hence one for each size.
  void OnRanks(int world_size, const std::function<void(Rank&)>& body, double timeout = 60) {
    const std::string folder = Str(folder_, "/", world_size);
    std::filesystem::create_directory(folder);
    std::vector<std::jthread> threads;
    for (int index = 0; index < world_size; ++index) {
      threads.emplace_back([&, index] {
        try {
          Rank rank(folder, index, world_size, timeout);
          body(rank);
        } catch (const Error& error) {
          ADD_FAILURE() << "rank " << index << ": " << error.what();
        }
      });
    }
  }

  std::string folder_ = testing::TempDir() + "shm_XXXXXX";
};

TEST_F(ShmTest, SumsInGroupOrderWhereverAnElementLies) {
  const std::vector<int64_t> counts = {1, 0, 17, kSlotFloats - 48, 0, 2 * kSlotFloats + 5, 3, 0};
  for (const Ranks& group : {Ranks{0}, Ranks{1, 0}, Ranks{2, 0, 1}, Ranks{3, 1, 4, 0, 2}}) {
    OnRanks(static_cast<int>(group.size()), [&](Rank& rank) {
      std::vector<Floats> fused;
      std::vector<TdmTransfer> transfers;
      for (const int64_t count : counts) transfers.push_back(InPlace(fused.emplace_back(Noise(rank.index, count))));
      rank.RunIn(group, TDM_ALL_REDUCE, transfers);
      for (size_t i = 0; i < counts.size(); ++i) {
        const Floats addend = Noise(rank.index, counts[i]);
        Floats alone(counts[i]);
        rank.RunIn(group, TDM_ALL_REDUCE, {{addend.data(), alone.data(), counts[i], TDM_F32, 0, 0}});
        EXPECT_TRUE(alone == SumInOrder(group, counts[i]) && alone == fused[i]) << "tensor " << i;
      }
    });
  }
  EXPECT_NE(SumInOrder({2, 0, 1}, 100), SumInOrder({0, 1, 2}, 100));
}

TEST(ReduceTest, GivesOneNanWhereverItLies) {
  const Floats a(37, std::nanf("1"));
  const Floats b(37, -std::nanf("2"));
  const char* inputs[] = {reinterpret_cast<const char*>(a.data()), reinterpret_cast<const char*>(b.data())};
  for (int reduction = TDM_SUM; reduction <= TDM_MEAN; ++reduction) {
    Floats result(37);
    ReduceElements(DType::kF32, reduction, inputs, reinterpret_cast<char*>(result.data()), 37);
    EXPECT_TRUE(std::isnan(result[0]));
    EXPECT_EQ(std::memcmp(result.data(), result.data() + 1, 36 * sizeof(float)), 0);
  }
}

void ExpectEveryCollective(Rank& rank, int64_t count) {
  const int size = static_cast<int>(rank.world.size());
  const Floats own = Noise(rank.index, size * count);
  const auto run = [&](int kind, int blocks) {
    Floats result(blocks * count, -1);
    rank.Run(kind, {{own.data(), result.data(), count, TDM_F32, 0, 0}}, 1);
    return result;
  };
  const auto run_in_place = [&](int kind) {
    Floats result = own;
    rank.Run(kind, {{result.data(), result.data(), count, TDM_F32, 0, 0}});
    return result;
  };
  const Floats sum = SumInOrder(rank.world, size * count);
  EXPECT_TRUE(run(TDM_REDUCE_SCATTER, 1) == Block(sum, rank.index, count));
  EXPECT_TRUE(run(TDM_REDUCE, 1) == (rank.index == 1 ? Block(sum, 0, count) : Floats(count, -1)));
  EXPECT_TRUE(run(TDM_BROADCAST, 1) == Noise(1, count));
  const Floats gathered = run(TDM_ALL_GATHER, size);
  const Floats swapped = run(TDM_ALL_TO_ALL, size);
  for (const int other : rank.world) {
    EXPECT_TRUE(Block(gathered, other, count) == Noise(other, count));
    EXPECT_TRUE(Block(swapped, other, count) == Block(Noise(other, size * count), rank.index, count));
  }
  EXPECT_TRUE(run_in_place(TDM_ALL_GATHER) == gathered);
  EXPECT_TRUE(run_in_place(TDM_ALL_TO_ALL) == swapped);
}

TEST_F(ShmTest, EveryCollectiveGoesInChunks) {
  for (const int64_t count : {int64_t{0}, int64_t{5}, kSlotFloats + 7}) {
    OnRanks(3, [&](Rank& rank) { ExpectEveryCollective(rank, count); });
  }
}

// The quicker of a pair writes its next chunk into the slot that the other has just posted.
TEST_F(ShmTest, APairNeverReadsASlotThatItHasTraded) {
  OnRanks(2, [](Rank& rank) {
    for (const int64_t count : {int64_t{5}, int64_t{100}, 12 * kSlotFloats + 7}) ExpectEveryCollective(rank, count);
  });
}

// All ranks draw one sequence of calls, and make those that they are in. Now and then one sleeps through a probe, which
// must not pass for a deadlock.
TEST_F(ShmTest, RandomCallsOnOverlappingGroups) {
  OnRanks(6, [](Rank& rank) {
    std::minstd_rand random(7);
    for (int call = 0; call < 600; ++call) {
      Ranks group = rank.world;
      std::shuffle(group.begin(), group.end(), random);
      group.resize(1 + random() % 6);
      const int64_t count = random() % 30 == 0 ? kSlotFloats * 2 + 1 : random() % 50;
      const bool is_ring = random() % 2 == 0;
      if (static_cast<int>(random() % 400) == rank.index) std::this_thread::sleep_for(std::chrono::milliseconds(70));
      const int size = static_cast<int>(group.size());
      const int self = static_cast<int>(std::find(group.begin(), group.end(), rank.index) - group.begin());
      if (self == size) continue;
      Floats x = Noise(rank.index, count, call);
      if (is_ring) {
        const int previous = (self + size - 1) % size;
        Floats received(count);
        rank.RunIn(group, TDM_EXCHANGE, {To((self + 1) % size, x), From(previous, received)});
        ASSERT_TRUE(received == Noise(group[previous], count, call));
      } else {
        rank.RunIn(group, TDM_ALL_REDUCE, {InPlace(x)});
        ASSERT_TRUE(x == SumInOrder(group, count, call));
      }
    }
  });
}

// Pairs trade slots, which then also serve other partners and messages.
TEST_F(ShmTest, RandomCallsBetweenChangingPairs) {
  OnRanks(3, [](Rank& rank) {
    std::minstd_rand random(11);
    for (int call = 0; call < 900; ++call) {
      Ranks pair = rank.world;
      std::shuffle(pair.begin(), pair.end(), random);
      pair.resize(2);
      const int64_t count = random() % 40 == 0 ? kSlotFloats * 2 + 1 : random() % 30;
      const bool is_message = random() % 3 == 0;
      if (pair[0] != rank.index && pair[1] != rank.index) continue;
      Floats x = Noise(rank.index, count, call);
      if (is_message) {
        rank.RunIn(pair, TDM_EXCHANGE, {pair[0] == rank.index ? To(1, x) : From(0, x)});
        ASSERT_TRUE(x == Noise(pair[0], count, call));
      } else {
        rank.RunIn(pair, TDM_ALL_REDUCE, {InPlace(x)});
        ASSERT_TRUE(x == SumInOrder(pair, count, call));
      }
    }
  });
}

TEST_F(ShmTest, ALateReceiverDoesNotHoldUpTheOthers) {
  OnRanks(3, [](Rank& rank) {
    const Floats sent = Noise(0, 3 * kSlotFloats);
    if (rank.index == 0) return rank.Run(TDM_EXCHANGE, {To(1, sent), To(2, sent)});
    Floats received(sent.size());
    if (rank.index == 1) rank.RunIn({1, 2}, TDM_BARRIER);
    rank.Run(TDM_EXCHANGE, {From(0, received)});
    if (rank.index == 2) rank.RunIn({1, 2}, TDM_BARRIER);
    EXPECT_TRUE(received == sent);
  });
}

TEST_F(ShmTest, TheMostRanksShareLittleMemory) {
  OnRanks(kMaxRanks, [](Rank& rank) {
    Floats x(kSlotFloats / 2, static_cast<float>(rank.index));
    rank.Run(TDM_ALL_REDUCE, {InPlace(x)});
    EXPECT_TRUE(x == Floats(x.size(), 255 * 128));
    if (rank.index != 0) return;
    const auto segments = OpenSegments();
    ASSERT_EQ(segments.size(), 1U);
    EXPECT_LT(segments.begin()->second, 64 << 20);
  });
}

TEST_F(ShmTest, NamesTheTensorThatDiffersAndStaysFailed) {
  OnRanks(3, [](Rank& rank) {
    std::vector<Floats> tensors(40, Floats(4));
    if (rank.index == 2) tensors[30].resize(5);
    std::vector<TdmTransfer> transfers;
    for (Floats& tensor : tensors) transfers.push_back(InPlace(tensor));
    const auto fails = FailsWith(Code::kInvalidArgument, "tensor 30 has 4 f32 elements on rank 0",
                                 "5 f32 elements on rank 2", "the label");
    EXPECT_THAT([&] { rank.Run(TDM_ALL_REDUCE, transfers); }, fails);
    EXPECT_THAT([&] { rank.RunIn({rank.index}, TDM_BARRIER); }, fails);
  });
}

TEST_F(ShmTest, ReportsALongCycleWithNoTimeout) {
  const auto body = [](Rank& rank) {
    EXPECT_THAT([&] { rank.Run(TDM_EXCHANGE, {To((rank.index + 1) % 3, {})}); },
                FailsWith(Code::kInvalidArgument, "wait cycle 0 -> 1 -> 2 -> 0"));
  };
  OnRanks(3, body, 0);
}

TEST_F(ShmTest, ATimeoutSaysWhatEveryRankIsDoing) {
  Rank waiting(folder_, 0, 4, 0.05);
  const Rank busy(folder_, 1, 4);
  {
    const Rank leaving(folder_, 2, 4);
  }
  EXPECT_THAT([&] { waiting.RunIn({0, 1, 3}, TDM_BARRIER); },
              FailsWith(Code::kDeadlineExceeded, "rank 0 waits for ranks 1, 3 in barrier", "rank 1 is busy",
                        "rank 2 has left", "rank 3 has not begun"));
}

TEST_F(ShmTest, NoticesAKilledPeerWhileAnotherIsSlow) {
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    Rank doomed(folder_, 1, 3);
    doomed.RunIn({0, 1}, TDM_BARRIER);
    raise(SIGKILL);
  }
  Rank rank(folder_, 0, 3);
  const Rank slow(folder_, 2, 3);
  rank.RunIn({0, 1}, TDM_BARRIER);
  EXPECT_THAT([&] { rank.Run(TDM_BARRIER); }, FailsWith(Code::kAborted, "rank 1 died"));
  EXPECT_EQ(waitpid(child, nullptr, 0), child);
}

TEST_F(ShmTest, NeedsNoParticularRankToStayOrToCome) {
  {
    const Rank leaving(folder_, 1, 4);
  }
  Rank second(folder_, 2, 4);
  Rank third(folder_, 3, 4);
  {
    const std::jthread thread([&] { second.RunIn({2, 3}, TDM_BARRIER); });
    third.RunIn({2, 3}, TDM_BARRIER);
  }
  EXPECT_THAT([&] { second.RunIn({1, 2}, TDM_BARRIER); }, FailsWith(Code::kAborted, "rank 1 has left"));
}

TEST_F(ShmTest, RefusesBadOptions) {
  EXPECT_THAT([&] { Rank(folder_, 0, 257); }, FailsWith(Code::kInvalidArgument, "256", "257"));
  EXPECT_THAT([&] { Rank(folder_, 2, 2); }, FailsWith(Code::kInvalidArgument, "rank 2"));
  EXPECT_THAT([&] { Rank("", 0, 1, -1); }, FailsWith(Code::kInvalidArgument, "timeout"));
  EXPECT_THAT([&] { Rank("", 0, 2); }, FailsWith(Code::kInvalidArgument, "rendezvous folder"));
  EXPECT_THAT([&] { Rank(folder_ + "/absent", 0, 2); }, FailsWith(Code::kUnavailable, "/absent"));
  const Rank first(folder_, 0, 2);
  EXPECT_THAT([&] { Rank(folder_, 1, 3); }, FailsWith(Code::kInvalidArgument, "world of 3", "has 2"));
}

TEST_F(ShmTest, RefusesBadCalls) {
  Rank rank(folder_, 0, 2);
  Floats x(2);
  const auto refused = [](const char* words) { return FailsWith(Code::kInvalidArgument, words); };
  EXPECT_THAT([&] { rank.RunIn({1}, TDM_BARRIER); }, refused("rank 0 is not in the group"));
  EXPECT_THAT([&] { rank.RunIn({0, 0}, TDM_BARRIER); }, refused("rank 0 twice"));
  EXPECT_THAT([&] { rank.RunIn({0, 2}, TDM_BARRIER); }, refused("has rank 2"));
  EXPECT_THAT([&] { rank.Run(TDM_BROADCAST, {InPlace(x)}, 2); }, refused("root 2"));
  EXPECT_THAT([&] { rank.Run(TDM_EXCHANGE, {To(2, x)}); }, refused("peer 2"));
  EXPECT_THAT([&] { rank.Run(TDM_EXCHANGE, {To(0, x)}); }, refused("sends itself 2 f32 elements, but expects nothing"));
  EXPECT_THAT([&] { rank.Run(TDM_ALL_REDUCE, {{nullptr, nullptr, -1, TDM_F32, 0, 0}}); }, refused("-1 elements"));
}

}  // namespace
}  // namespace tandem::communicators::shm
