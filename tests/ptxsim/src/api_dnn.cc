// As much of cuDNN as ONNX Runtime needs around voxelops' operators, for float32, on the host.
// Descriptors need no card, and stay the real library's.
#include <dlfcn.h>

#include <cmath>

#include "api.h"
#include "heap.h"

using namespace ptxsim;

namespace {

constexpr int kNotSupported = 3000, kFloat = 0, kAdd = 0, kMin = 2, kMax = 3, kMostAxes = 8;

struct Handle {
  cudaStream_t stream = nullptr;
};

template <class... Arguments>
void call_real(const char* name, Arguments... arguments) {
  void* function = dlsym(dlopen("libcudnn.so.9", RTLD_LAZY | RTLD_NOLOAD), name);
  require(function && !reinterpret_cast<int (*)(Arguments...)>(function)(arguments...));
}

struct Tensor {
  const float* data;
  int axes = 0, sizes[kMostAxes], strides[kMostAxes];

  Tensor(const void* descriptor, const float* data) : data(data) {
    int type = -1;
    call_real("cudnnGetTensorNdDescriptor", descriptor, kMostAxes, &type, &axes, +sizes, +strides);
    require(type == kFloat, cudaErrorNotSupported);
  }

  int64_t count() const {
    int64_t product = 1;
    for (int axis = 0; axis < axes; ++axis) product *= sizes[axis];
    return product;
  }

  // What element `index` of `whole` meets here, where an axis of size 1 is broadcast.
  float& at(const Tensor& whole, int64_t index) const {
    int64_t offset = 0;
    for (int axis = axes - 1; axis >= 0; index /= whole.sizes[axis--]) {
      if (sizes[axis] > 1) offset += index % whole.sizes[axis] * strides[axis];
    }
    uint8_t* found = heap::is_device(data) ? heap::locate(data + offset, sizeof(float)) : nullptr;
    if (!found) fail(Error::Address, "a tensor of cuDNN leaves its allocation");
    return *reinterpret_cast<float*>(found);
  }
};

}  // namespace

EXPORT int cudnnCreate(Handle** handle) { return *handle = new Handle, 0; }
EXPORT int cudnnDestroy(Handle* handle) { return delete handle, 0; }
EXPORT int cudnnSetStream(Handle* handle, cudaStream_t stream) {
  return handle->stream = stream, 0;
}
EXPORT int cudnnGetStream(Handle* handle, cudaStream_t* stream) {
  return *stream = handle->stream, 0;
}

EXPORT int cudnnGetReductionIndicesSize(Handle*, void*, void*, void*, size_t* bytes) {
  return *bytes = 0, 0;
}
EXPORT int cudnnGetReductionWorkspaceSize(Handle*, void*, void*, void*, size_t* bytes) {
  return *bytes = 0, 0;
}

EXPORT int cudnnReduceTensor(Handle* handle, void* reduction, void*, size_t, void*, size_t,
                             const float* alpha, void* x_descriptor, const float* x_data,
                             const float* beta, void* y_descriptor, float* y_data) {
  const CUresult status = driven([&] {
    require(*alpha == 1 && *beta == 0, cudaErrorNotSupported);
    int op = -1, indices = -1, other = 0;
    call_real("cudnnGetReduceTensorDescriptor", reduction, &op, &other, &other, &indices, &other);
    require((op == kAdd || op == kMin || op == kMax) && !indices, cudaErrorNotSupported);
    const Tensor x(x_descriptor, x_data), y(y_descriptor, y_data);
    const float start = op == kAdd ? 0 : op == kMin ? INFINITY : -INFINITY;
    enqueue(handle->stream, [=] {
      for (int64_t i = 0; i < y.count(); ++i) y.at(y, i) = start;
      for (int64_t i = 0; i < x.count(); ++i) {
        float &value = x.at(x, i), &result = y.at(x, i);
        if (op == kAdd) {
          result += value;
        } else if (std::isnan(value) || (op == kMin ? value < result : value > result)) {
          result = value;
        }
      }
    });
  });
  return status ? ptxsim_missing("this form of cudnnReduceTensor"), kNotSupported : 0;
}

// The real library would misread the handle.
REFUSED(cudnnActivationForward, kNotSupported)
REFUSED(cudnnAddTensor, kNotSupported)
REFUSED(cudnnBackendCreateDescriptor, kNotSupported)
REFUSED(cudnnBatchNormalizationForwardInference, kNotSupported)
REFUSED(cudnnBatchNormalizationForwardTraining, kNotSupported)
REFUSED(cudnnFindConvolutionForwardAlgorithmEx, kNotSupported)
REFUSED(cudnnGetConvolutionForwardAlgorithm_v7, kNotSupported)
REFUSED(cudnnLRNCrossChannelForward, kNotSupported)
REFUSED(cudnnPoolingForward, kNotSupported)
REFUSED(cudnnSoftmaxForward, kNotSupported)
