#pragma once

#include <string_view>
#include <vector>

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// Builds an operator from a node's attributes. Throws if they are not valid.
using Factory = OpPtr (*)(const Attributes&);

struct TableEntry {
  std::string_view type;
  Factory factory;
};

/// The factory for an operator, or null. Outside the default domain, `type` is qualified. The
/// operator takes its inputs as the newest opset has them.
Factory find_operator(std::string_view type);

/// Every type that `find_operator` knows, in alphabetical order.
std::vector<std::string_view> operator_types();

}  // namespace ferrule::ops
