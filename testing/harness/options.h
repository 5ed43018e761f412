// What to run, and how. Most fields are the command line's flags of the same name; see docs/command-line.md.
#ifndef TESTING_HARNESS_OPTIONS_H_
#define TESTING_HARNESS_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tandem/ir.h"

namespace tandem::harness {

// A model written in C++. Both functions are called in the workers.
struct Model {
  // Fills a module that has the run's mesh (see Meshes), and its `seed`, `rank` and `world_size` attributes. A global
  // model ignores the rank. One that is written per rank communicates, or sets the module's `per_rank` attribute.
  std::function<void(const Module& module, const Attrs& arguments)> build;
  // A step's feeds, in the order of the main program's inputs. A global model gives every rank the whole batch.
  std::function<std::vector<Tensor>(const Module& module, const Attrs& arguments, int64_t step)> read_batch = nullptr;
};

// Where the workers run.
struct LaunchOptions {
  // "dp=2,tp=2". `ranks = N` is short for "dp=N".
  std::string mesh;
  int ranks = 0;
  std::string device = "cpu";
  std::string gpus;
  bool share_gpus = false;
  // By default the device's own, or mpi for CPUs on several hosts.
  std::string communicator;
  // Where the ranks of an outside engine meet; by default the current folder.
  std::string shared_folder;
  // Per rank; 0 shares out the cores.
  int threads = 0;
  std::vector<std::string> plugins;
  // A positive SEED in the environment beats this. With neither, it is 1 under Bazel, and otherwise drawn.
  std::optional<int64_t> seed;
  // Seconds that any one wait may take.
  double timeout = 300;
  // Runs one rank under a command, such as {"gdb", "--args"}, on the terminal and with all deadlines off.
  std::vector<std::string> wrapper;
  int wrapper_rank = 0;
};

// What to print on the standard error about each pass, as rank 0 sees it.
struct PassPrinting {
  bool before = false;
  bool after = false;
  bool diff = false;
  bool time = false;
};

struct RunOptions : LaunchOptions {
  // A .tdm, .tdmb or .onnx file, or a zoo model with its options. Unused if a Model is given.
  std::string model;
  // Handed to a Model on every rank.
  Attrs arguments;
  std::vector<std::string> passes;
  // -O. In a check it is what is tested or, beside `passes`, part of the base.
  bool optimize = false;
  bool auto_solve_conflict = false;
  PassPrinting print;
  // "NAME=dp,_".
  std::vector<std::string> shards;
  // Pipeline stages over the mesh axis `pp`: the values after which a stage ends, the number of micro-batches (0 and ""
  // leave the model's own choice), and "gpipe" or "1f1b".
  std::vector<std::string> cuts;
  int micro_batches = 0;
  std::string schedule;
  std::string train;
  std::string optimizer;
  // "cross_entropy" or "mse": adds the input `labels` and the output `loss`.
  std::string loss;
  // Globs of the variables that training leaves alone.
  std::vector<std::string> frozen;

  // "NAME=N", for symbolic dimensions.
  std::vector<std::string> dims;
  std::vector<std::string> feeds;
  int64_t batch = 0;
  std::vector<std::string> fetches;
  // 0 is 1 for a run, and 3 for a check.
  int64_t steps = 0;
  std::string load;
  std::string save;
  std::string out;
  bool check_nan = false;
  // A folder for the profile of steps `profile_start` to `profile_stop` - 1 (0: to the end). `profile_events` is "all",
  // "host" or "device".
  std::string profile;
  int64_t profile_start = 0;
  int64_t profile_stop = 0;
  std::string profile_events = "all";
};

enum class Verdict : uint8_t {
  kSame,
  kDifferent,
  // The side with the passes crashed, hung or was invalid.
  kFailed,
  // No fault was found, but a pass changed nothing, or the device is absent.
  kUntested,
};

// Two elements agree if |off - on| <= atol + rtol * |on|. An infinity equals only itself.
struct Tolerance {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};

// Makes one side's results comparable with the other's. It gets what one rank fetched at each step, and gives any
// number of sets of named tensors. It is called in the workers, for float64 runs too, so it must keep element types.
using Alignment = std::function<std::vector<Attrs>(bool with_passes, std::vector<Attrs> steps)>;

// docs/verdicts.md describes the rules.
struct CheckOptions : RunOptions {
  // They run on both sides.
  std::vector<std::string> base_passes;
  // Whether rounding is measured. If not, the fetched values are compared within `tolerance`.
  bool measured = false;
  // The measured rule uses only its `equal_nan`.
  Tolerance tolerance;

  // For the side with the passes: another model, arguments that beat `arguments`, and another number of steps.
  std::string against;
  Attrs on_arguments;
  int64_t on_steps = 0;
  Alignment align;

  // Whether the measured rule also compares a global program with its unsharded run.
  bool unsharded = true;
  // How often the side with the passes takes each step. 0 is 4 times on `sim`, and once elsewhere.
  int schedules = 0;
  // The bytes that all ranks may use together, in deciding which runs fit. 0 is the machine's memory.
  int64_t memory = 0;

  // Only compiles the ranks and matches their communication.
  bool static_only = false;
  // The time for making a failing case smaller; 0 for none.
  double shrink_seconds = 20;

  // Limits on the cost of the side with the passes, such as "all_reduce<=4" and "peak_bytes<=0.5*off".
  std::vector<std::string> asserts;
  // The name of an HTML file. If there is one, the result has the programs and the timelines.
  std::string report;
  // What the fixture asserts.
  Verdict expect = Verdict::kSame;
};

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_OPTIONS_H_
