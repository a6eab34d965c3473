// A strict stand-in for CANN, written from its public documentation. It computes on the processor.
//
// ASCEND_STAND_IN_CHIP is the chip's name: Ascend910B3 by default, or such as Ascend310P3. What that chip's pages
// forbid is refused with their error code. What would be undefined on an NPU ends the process: a stray address or
// id, a used executor, too little workspace, waiting during a capture, freeing what is in use, or a leak.
// Streams run as late as they may, and new memory holds NaNs.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "state.h"

#include "runtime.h"
#include "tensors.h"

#include "launch.h"

#include "elementwise.h"
#include "indexing.h"
#include "products.h"
#include "reductions.h"
#include "transformer.h"
