// Prints the boxes that an exported detector finds in a scan. It needs neither Python nor torch.
#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr int64_t kColumns = 4, kBoxColumns = 7;

// A KITTI scan: x, y, z and intensity as float32.
std::vector<float> read_scan(const std::string& path) {
  const auto bytes = std::filesystem::file_size(path);
  if (bytes % (kColumns * sizeof(float))) {
    throw std::runtime_error(path + " is not a whole number of points with 4 float32 columns");
  }
  std::vector<float> values(bytes / sizeof(float));
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(values.data()), bytes)) {
    throw std::runtime_error(path + " cannot be read");
  }
  return values;
}

void detect(Ort::Session& session, const std::string& path) {
  std::vector<float> values = read_scan(path);
  const int64_t shape[] = {int64_t(values.size()) / kColumns, kColumns};
  const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const auto points = Ort::Value::CreateTensor(host, values.data(), values.size(), shape, 2);

  const char *inputs[] = {"points"}, *outputs[] = {"boxes", "scores", "labels"};
  const auto found = session.Run(Ort::RunOptions(), inputs, &points, 1, outputs, 3);

  const size_t count = found[1].GetTensorTypeAndShapeInfo().GetElementCount();
  std::printf("%s: %zu boxes among %lld points\n", path.c_str(), count, (long long)shape[0]);
  if (count > 0) std::printf("class  score  x, y, bottom, dx, dy, dz, yaw\n");
  for (size_t i = 0; i < count; ++i) {
    const int label = int(found[2].GetTensorData<int64_t>()[i]);
    std::printf("%5d  %.3f ", label, found[1].GetTensorData<float>()[i]);
    const float* box = found[0].GetTensorData<float>() + i * kBoxColumns;
    for (int j = 0; j < kBoxColumns; ++j) std::printf(" %6.2f", box[j]);
    std::printf("\n");
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 4) {
    std::fprintf(stderr, "usage: detect LIBRARY MODEL.onnx SCAN.bin...\n");
    return 2;
  }
  try {
    const Ort::Env environment;
    Ort::SessionOptions options;
    options.RegisterCustomOpsLibrary(std::filesystem::absolute(arguments[1]).c_str());
    Ort::Session session(environment, std::filesystem::path(arguments[2]).c_str(), options);
    for (int at = 3; at < count; ++at) detect(session, arguments[at]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
