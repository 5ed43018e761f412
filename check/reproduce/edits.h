// Ways to make a case smaller. None keeps what it computes, and any may leave it invalid. Programs that are written
// per rank are edited alike, by the names of their values.
#ifndef CHECK_REPRODUCE_EDITS_H_
#define CHECK_REPRODUCE_EDITS_H_

#include <set>
#include <string>
#include <vector>

#include "check/model/case.h"

namespace tandem::harness::reproduce {

// Gives a copy whose modules can be edited.
Case Copy(const Case& original);

// Whether the op does more than name, hold or hand over a value.
bool Computes(Op op);
// Counts the ops that compute, in the startup and main program of the rank that has most.
int64_t CountOps(const Case& checked);

// Settles the unknown dimensions and the fetches, and goes through the required passes up to `stage`.
void Lower(Case& checked, const std::string& stage);

// The outputs and assignments of the main program, as "output NAME" and "assign NAME".
std::vector<std::string> Roots(const Case& checked);
void DropRoots(Case& checked, const std::set<std::string>& roots);

// Erases what follows the `count`-th op that computes. The values that are left unused become outputs.
void KeepPrefix(Case& checked, int64_t count);

// The floating-point values that are computed or read in the main program, from the last to the first.
std::vector<std::string> InnerValues(const Case& checked);
// Feeds seeded numbers in place of these values.
void FeedInstead(Case& checked, const std::vector<std::string>& names, bool positive);
// Uses an operand of the value's producer in its place.
void Bypass(Case& checked, const std::string& name);
// Starts the floating-point variables from constants.
void StartFromConstants(Case& checked);

// The lengths of all dimensions, longest first.
std::vector<int64_t> Lengths(const Case& checked);
void ShortenDimensions(Case& checked, int64_t from, int64_t to);
// Makes the integers in the feeds 0 or 1, so that they suit any table.
void LowerIds(Case& checked);

// The case must have a global module with one mesh.
void ResizeAxis(Case& checked, int axis, int64_t size);

// Erases the ops, variables and feeds that no root needs.
void Sweep(Case& checked);

}  // namespace tandem::harness::reproduce

#endif  // CHECK_REPRODUCE_EDITS_H_
