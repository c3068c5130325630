// What the CPU module offers besides its ops.
#pragma once

#include <voxelops/bindings/python.h>
#include <voxelops/bindings/python_openmp.h>
#include <voxelops/cpu/isa.h>
#include <voxelops/cpu/threads.h>

#ifdef __linux__
#include <voxelops/bindings/python_pages.h>
#endif

namespace vx::python {

inline void bind_pages([[maybe_unused]] py::module_& module) {
#ifdef __linux__
  py::class_<Lease>(module, "Lease", py::buffer_protocol(), py::module_local())
      .def_buffer([](Lease& lease) { return py::buffer_info(lease.data, lease.bytes); });
  module.def("lease", [](size_t bytes, size_t limit) {
    pages.limit = limit;
    char* data = pages.take(bytes);
    return data ? new Lease{data, bytes} : nullptr;
  });
  module.def("release_pages", [] { return pages.release(); });
#endif
}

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
  bind_pages(module);
  const py::object torch = py::module_::import("torch._C").attr("__file__");
  const py::bytes path = py::module_::import("os").attr("fsencode")(torch);
  const cpu::RunRegion openmp = find_openmp(std::string(path).c_str());
  run_region = openmp ? openmp : cpu::Threads::run;
  module.attr("openmp") = bool(openmp);
}

}  // namespace vx::python
