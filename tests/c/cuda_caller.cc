// A CUDA program that calls the library, on a machine with two cards. Its argument names a case.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <voxelops.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#define EXPECT(holds) \
  ((holds) ? void() : (fprintf(stderr, "%s: %s\n", #holds, voxelops_message()), exit(1)))

constexpr int kRows = 300;

CUcontext current() {
  CUcontext context = nullptr;
  EXPECT(!cuCtxGetCurrent(&context));
  return context;
}

bool has_primary_context(int card) {
  unsigned flags = 0;
  int active = 0;
  EXPECT(!cuDevicePrimaryCtxGetState(card, &flags, &active));
  return active;
}

voxelops_context on_card(int card, cudaStream_t stream = nullptr) {
  voxelops_context context{};
  context.device_type = VOXELOPS_CUDA, context.device_index = card, context.stream = stream;
  return context;
}

// An op that needs no input on the device, and so no CUDA call of the caller's.
void run_an_op(const voxelops_context& context) {
  const int64_t rows[] = {3, 4};
  voxelops_ragged_offsets_args args{};
  args.like = {nullptr, VOXELOPS_INT32, 1, {0}};
  args.rows = {2, rows};
  voxelops_ragged_offsets_results results{};
  EXPECT(voxelops_ragged_offsets(&context, &args, &results) == VOXELOPS_OK);
  EXPECT(voxelops_release_results(&context, &results) == VOXELOPS_OK);
}

void second_card() {
  run_an_op(on_card(1));
  EXPECT(has_primary_context(1) && !has_primary_context(0) && !current());
}

void own_context() {
  CUcontext own = nullptr;
  EXPECT(!cuInit(0) && !cuCtxCreate(&own, nullptr, 0, 0));
  run_an_op(on_card(0));
  EXPECT(current() == own && !has_primary_context(0));
  run_an_op(on_card(1));
  EXPECT(current() == own && !has_primary_context(0));
}

void memory_is_kept() {
  size_t before = 0, after = 0, total = 0;
  EXPECT(!cudaMemGetInfo(&before, &total));
  run_an_op(on_card(0));
  EXPECT(!cudaDeviceSynchronize() && !cudaMemGetInfo(&after, &total) && after < before);
  run_an_op(on_card(0));
  EXPECT(!cudaDeviceSynchronize() && !cudaMemGetInfo(&before, &total) && after == before);
}

template <class T>
T* uploaded(const std::vector<T>& values) {
  void* data = nullptr;
  const size_t bytes = values.size() * sizeof(T);
  EXPECT(!cudaMalloc(&data, bytes) && !cudaMemcpy(data, values.data(), bytes, cudaMemcpyDefault));
  return static_cast<T*>(data);
}

// The first thread never syncs, so what it derived is not written when the second runs, and its
// work is still queued when the cache goes.
void streams_of_threads() {
  std::vector<int32_t> table(kRows * 3, -1);
  for (int row = 0; row < kRows; ++row) table[row * 3 + row % 3] = row;
  voxelops_sparse_conv_args args{};
  args.features = {uploaded(std::vector<float>(kRows * 8, 1)), VOXELOPS_FLOAT32, 2, {kRows, 8}};
  args.weight = {uploaded(std::vector<float>(3 * 8 * 8, 1)), VOXELOPS_FLOAT32, 3, {3, 8, 8}};
  args.table = {uploaded(table), VOXELOPS_INT32, 2, {kRows, 3}};
  args.channels = 8, args.layout = "kio", args.groups = 1;
  EXPECT(voxelops_cache_create(&args.table.cache) == VOXELOPS_OK);
  const voxelops_context context = on_card(0, cudaStreamPerThread);
  voxelops_sparse_conv_results first{}, second{};
  const auto expect_right = [](const voxelops_tensor& out) {
    std::vector<float> found(kRows * 8);
    EXPECT(!cudaMemcpyAsync(found.data(), out.data, 4 * found.size(), cudaMemcpyDeviceToHost,
                            cudaStreamPerThread));
    EXPECT(!cudaStreamSynchronize(cudaStreamPerThread));
    EXPECT(found == std::vector<float>(kRows * 8, 8));
  };
  std::thread([&] { EXPECT(voxelops_sparse_conv(&context, &args, &first) == VOXELOPS_OK); }).join();
  EXPECT(voxelops_sparse_conv(&context, &args, &second) == VOXELOPS_OK);
  expect_right(second.out);
  voxelops_cache_destroy(args.table.cache);
  EXPECT(!cudaStreamSynchronize(cudaStreamPerThread) && !cudaDeviceSynchronize());
  expect_right(first.out);
}

int main(int, char** arguments) {
  const std::string name = arguments[1];
  if (name == "second card") return second_card(), 0;
  if (name == "own context") return own_context(), 0;
  if (name == "memory is kept") return memory_is_kept(), 0;
  if (name == "streams of threads") return streams_of_threads(), 0;
  return 2;
}
