#include "ferrule/ferrule.h"

namespace ferrule {

std::string_view version() noexcept { return FERRULE_VERSION; }

}  // namespace ferrule
