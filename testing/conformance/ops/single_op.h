// For the unit tests of op families: trying out one op.
#ifndef TESTING_CONFORMANCE_OPS_SINGLE_OP_H_
#define TESTING_CONFORMANCE_OPS_SINGLE_OP_H_

#include <string>
#include <vector>

#include "tandem/attr.h"

namespace tandem {

// Types are spelt as in the text IR: "f32[?,4]".
using TypeNames = std::vector<std::string>;

// What the type rule says: the result types with spaces between them, or "refused: " and an InvalidArgument's message.
std::string InferTypes(const std::string& op, const TypeNames& operands, const Attrs& attrs = {});

// The sharding rule, as in "[a,b],[_,b] -> [a,b] linear [[0,1]]". Factors are lettered in order, and `_` is a dimension
// with none. A whole factor is a capital. After the results come the kind of any reduction, and "positional".
std::string DescribeRule(const std::string& op, const TypeNames& operands, const Attrs& attrs = {});

// The op's first result, on the cpu.
Tensor RunOp(const std::string& op, const std::vector<Tensor>& operands, const Attrs& attrs = {}, int threads = 1);

}  // namespace tandem

#endif  // TESTING_CONFORMANCE_OPS_SINGLE_OP_H_
