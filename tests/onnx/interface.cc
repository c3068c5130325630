// Prints its header's version, and where the table has each function that the build's header
// lacks. A later header has to give the same places, and the same types.
#include <voxelops/bindings/onnx_api.h>

#include <cstddef>
#include <cstdio>

using vx::onnx::ort::Api;

int main() {
  const Api api{};
  OrtStatus* (*scratch)(const OrtKernelContext*, const OrtMemoryInfo*, size_t, void**) =
      api.KernelContext_GetScratchBuffer;
  OrtStatus* (*allocator)(const OrtKernelInfo*, OrtMemType, OrtAllocator**) =
      api.KernelInfoGetAllocator;
  printf("%d %zu %zu\n", ORT_API_VERSION, offsetof(Api, KernelContext_GetScratchBuffer),
         offsetof(Api, KernelInfoGetAllocator));
  return scratch || allocator;
}
