// What the CUDA module offers besides its ops.
#pragma once

#include <cuda_runtime_api.h>
#include <voxelops/bindings/python.h>
#include <voxelops/conv/cuda_choice.h>

namespace vx::python {

inline void bind_controls(py::module_& module) {
  module.attr("architectures") = VX_ARCHITECTURES;
  // The runtime's and the driver's, as 12040 for 12.4. The second is 0 without a driver.
  module.def("versions", [] {
    int driver = 0;
    if (cudaDriverGetVersion(&driver)) cudaGetLastError();
    return std::pair(CUDART_VERSION, driver);
  });
  // The number of the graph that this stream is capturing, or 0.
  module.def("capture_id", [](uintptr_t stream) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
    // On a failure the op itself will say what is wrong.
    if (cudaStreamGetCaptureInfo(reinterpret_cast<cudaStream_t>(stream), &status, &id)) {
      cudaGetLastError();
    }
    return status == cudaStreamCaptureStatusActive ? id : 0;
  });
  module.def("tuning_file", cuda::conv::tuning_file);
  module.def("force_variants",
             [](const std::string& names) { return cuda::conv::Chooser::instance().force(names); });
  // The problem's key in the tuning file, the variant that ran, and all that suited.
  module.def("last_choice", [] {
    const cuda::conv::Choice choice = cuda::conv::Chooser::instance().latest();
    py::list names;
    for (const cuda::conv::Candidate& candidate : choice.candidates) names.append(candidate.name);
    return py::make_tuple(choice.key(), choice.chosen.name, names);
  });
}

}  // namespace vx::python
