// Cards and their contexts. They are only names: all share one memory and one set of streams.
#include <map>

#include "api.h"

using namespace ptxsim;

struct CUctx_st {
  int card;
};

namespace {

thread_local CUcontext current = nullptr;
thread_local int chosen_card = 0;

// Those that have been made.
std::map<int, CUctx_st>& primaries() {
  static auto& all = *new std::map<int, CUctx_st>;
  return all;
}

CUcontext primary(int card) {
  require_card(card);
  return &primaries().try_emplace(card, CUctx_st{card}).first->second;
}

}  // namespace

namespace ptxsim {

void require_card(int card) {
  require(0 <= card && card < settings().cards, cudaErrorInvalidDevice);
}

void bind_context() {
  if (!current) current = primary(chosen_card);
}

}  // namespace ptxsim

cudaError_t cudaGetDeviceCount(int* count) { return *count = settings().cards, cudaSuccess; }

cudaError_t cudaGetDevice(int* card) {
  return *card = current ? current->card : chosen_card, cudaSuccess;
}

cudaError_t cudaSetDevice(int card) {
  return guarded([&] { current = primary(card), chosen_card = card; });
}

CUresult cuDeviceGetCount(int* count) { return CUresult(cudaGetDeviceCount(count)); }
CUresult cuDeviceGet(CUdevice* device, int card) { return *device = card, CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice* device) { return CUresult(cudaGetDevice(device)); }
CUresult cuCtxGetCurrent(CUcontext* context) { return *context = current, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }

CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice card) {
  return driven([&] { require_card(card), *context = current = new CUctx_st{card}; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice card) {
  return driven([&] { *context = primary(card); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice card, unsigned* flags, int* active) {
  return driven([&] { *flags = 0, *active = int(primaries().count(card)); });
}
