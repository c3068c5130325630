// What the emulated module offers besides its ops.
#pragma once

#include <fibers.h>
#include <voxelops/bindings/python.h>

namespace vx::python {

inline void bind_controls(py::module_& module) {
  module.def("set_seed", [](uint64_t seed) { emulation::seed = seed; });
  module.def("counts", [] {
    using namespace py::literals;
    const emulation::Counts& counts = emulation::counts;
    return py::dict("launches"_a = counts.launches, "memsets"_a = counts.memsets,
                    "waits"_a = counts.waits, "copied_bytes"_a = counts.copied_bytes,
                    "tensor_products"_a = counts.tensor_products);
  });
}

}  // namespace vx::python
