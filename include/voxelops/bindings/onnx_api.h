// ONNX Runtime's C interface, with exceptions in place of its statuses.
#pragma once

// Its header spells the calling convention as only MSVC does in standard C++.
#if defined(_WIN32) && !defined(_MSC_VER) && !defined(_stdcall)
#define _stdcall __stdcall
#endif
#include <onnxruntime_c_api.h>

#include <stdexcept>
#include <string>

namespace vx::onnx::ort {

// The table of functions only ever grows, so asking for that of 1.18 serves every later release.
constexpr uint32_t kVersion = 18;

#if ORT_API_VERSION == 17
// The build's header is one release older. This is how the table goes on in 1.18, which
// `tests/onnx/interface.cc` checks.
struct Api : OrtApi {
  void* SessionOptionsAppendExecutionProvider_VitisAI;
  OrtStatus* (*KernelContext_GetScratchBuffer)(const OrtKernelContext*, const OrtMemoryInfo*,
                                               size_t, void**);
  OrtStatus* (*KernelInfoGetAllocator)(const OrtKernelInfo*, OrtMemType, OrtAllocator**);
};
#else
using Api = OrtApi;
#endif

// Set when the operators are registered.
inline const Api* api = nullptr;

inline void check(OrtStatus* status) {
  if (!status) return;
  const std::string message = api->GetErrorMessage(status);
  api->ReleaseStatus(status);
  throw std::runtime_error(message);
}

// What a function writes through its last argument.
template <class T, class F, class... Arguments>
T get(F function, Arguments... arguments) {
  T result{};
  check(function(arguments..., &result));
  return result;
}

// Such a function is called twice: for the size, then for the text.
template <class F, class... Arguments>
std::string get_text(F function, Arguments... arguments) {
  size_t size = get<size_t>(function, arguments..., nullptr);
  std::string result(size, '\0');
  check(function(arguments..., result.data(), &size));
  return result.c_str();
}

}  // namespace vx::onnx::ort
