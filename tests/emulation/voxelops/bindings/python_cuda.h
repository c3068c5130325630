// What the emulated module offers besides its ops.
#pragma once

#include <fibers.h>
#include <voxelops/bindings/python.h>

namespace vx::python {

inline void bind_controls(py::module_& module) {
  module.def("set_seed", [](uint64_t seed) { emulation::seed = seed; });
  module.def("syncs", [] { return emulation::syncs; });
}

}  // namespace vx::python
