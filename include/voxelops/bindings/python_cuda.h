// What the CUDA module offers besides its ops.
#pragma once

#include <cuda_runtime_api.h>
#include <voxelops/bindings/python.h>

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
}

}  // namespace vx::python
