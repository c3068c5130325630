// What the CPU module offers besides its ops.
#pragma once

#include <voxelops/bindings/python.h>
#include <voxelops/bindings/python_openmp.h>
#include <voxelops/cpu/isa.h>
#include <voxelops/cpu/threads.h>

namespace vx::python {

inline void bind_controls(py::module_& module) {
  module.def("supported_isas", cpu::supported_isas);
  module.def("use_isa", cpu::use_isa);
  module.def("active_isa", [] {
    cpu::check_isa();
    return cpu::kIsaNames[int(cpu::active_isa)];
  });
  module.def("same_bytes", [](uintptr_t a, uintptr_t b, size_t bytes) {
    return bytes == 0 || !memcmp(reinterpret_cast<void*>(a), reinterpret_cast<void*>(b), bytes);
  });
  const py::object torch = py::module_::import("torch._C").attr("__file__");
  const py::bytes path = py::module_::import("os").attr("fsencode")(torch);
  const cpu::RunRegion openmp = find_openmp(std::string(path).c_str());
  run_region = openmp ? openmp : cpu::Threads::run;
  module.attr("openmp") = bool(openmp);
}

}  // namespace vx::python
