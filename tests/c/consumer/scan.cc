// `scan POINTS WEIGHT OUT` voxelizes a scan, builds two maps and convolves, and writes every
// result's bytes. Four threads do so at once, sharing the weight and its cache, and must agree.
#include <voxelops.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <future>
#include <iterator>
#include <string>
#include <vector>

void check(voxelops_status status) {
  if (status == VOXELOPS_OK) return;
  fprintf(stderr, "%s\n", voxelops_message());
  _Exit(1);
}

std::vector<char> read_file(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

voxelops_tensor matrix(void* data, int64_t rows, int64_t columns) {
  return {data, VOXELOPS_FLOAT32, 2, {rows, columns}, nullptr, {}};
}

std::string run(voxelops_tensor points, voxelops_tensor weight, int threads) {
  voxelops_context context{};
  context.threads = threads;

  voxelops_fill_voxels_args scan{};
  scan.points = points;
  scan.low = {3, {0, -40, -3}};
  scan.size = {3, {0.05, 0.05, 0.1}};
  scan.shape = {3, {40, 1600, 1408}};
  scan.max_points = 5;
  scan.max_voxels = 40000;
  scan.means = true;
  voxelops_fill_voxels_results voxels{};
  check(voxelops_fill_voxels(&context, &scan, &voxels));

  voxelops_submanifold_map_args same{};
  same.coords = voxels.coords;
  same.shape = scan.shape;
  same.kernel = {3, {3, 3, 3}};
  same.dilation = {3, {1, 1, 1}};
  same.check = true;
  voxelops_submanifold_map_results neighbors{};
  check(voxelops_submanifold_map(&context, &same, &neighbors));

  voxelops_strided_map_args down{};
  down.coords = voxels.coords;
  down.shape = scan.shape;
  down.out_shape = {3, {20, 800, 704}};
  down.kernel = same.kernel;
  down.stride = {3, {2, 2, 2}};
  down.padding = down.dilation = same.dilation;
  voxelops_strided_map_results coarse{};
  check(voxelops_strided_map(&context, &down, &coarse));

  voxelops_sparse_conv_args layer{};
  layer.features = matrix(voxels.features.data, voxels.features.shape[0], 4);
  layer.weight = weight;
  layer.table = neighbors.table;
  layer.channels = weight.shape[0];
  layer.groups = 1;
  voxelops_sparse_conv_results convolved{};
  check(voxelops_sparse_conv(&context, &layer, &convolved));

  std::string bytes;
  for (const voxelops_tensor& result :
       {voxels.features, voxels.coords, voxels.counts, neighbors.table, coarse.table,
        coarse.out_coords, convolved.out}) {
    size_t size = 4;
    for (int axis = 0; axis < result.rank; ++axis) size *= result.shape[axis];
    if (size) bytes.append(static_cast<const char*>(result.data), size);
  }
  for (void* results : std::vector<void*>{&voxels, &neighbors, &coarse, &convolved}) {
    check(voxelops_release_results(&context, results));
  }
  return bytes;
}

int main(int count, char** arguments) {
  if (count != 4) return 2;
  std::vector<char> scan = read_file(arguments[1]), weights = read_file(arguments[2]);
  const voxelops_tensor points = matrix(scan.data(), scan.size() / 16, 4);
  voxelops_tensor weight = matrix(weights.data(), weights.size() / (16 * 27), 4 * 27);
  check(voxelops_cache_create(&weight.cache));

  std::vector<std::shared_future<std::string>> runs;
  for (int threads = 0; threads < 4; ++threads) {
    runs.push_back(std::async(std::launch::async, run, points, weight, threads));
  }
  for (const auto& other : runs) {
    if (other.get() != runs[0].get()) check(VOXELOPS_FAILED);
  }
  voxelops_cache_destroy(weight.cache);
  std::ofstream(arguments[3], std::ios::binary) << runs[0].get();
}
