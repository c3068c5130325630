// The few calls to Windows. Its own header would define macros with names such as `near`.
#pragma once

struct HINSTANCE__;
extern "C" {
__declspec(dllimport) int GetModuleHandleExA(unsigned long flags, const char* name, HINSTANCE__**);
__declspec(dllimport) long long (*GetProcAddress(HINSTANCE__*, const char* name))();
}

namespace vx::cpu::windows {

constexpr unsigned long kPin = 1, kFromAddress = 4;

// Keeps the library that holds this address until the process ends.
inline void keep_loaded(const void* address) {
  HINSTANCE__* library;
  GetModuleHandleExA(kPin | kFromAddress, static_cast<const char*>(address), &library);
}

// A function of a library that is already loaded, or null.
inline void* find_loaded(const char* library_name, const char* function) {
  HINSTANCE__* library;
  if (!GetModuleHandleExA(kPin, library_name, &library)) return nullptr;
  return reinterpret_cast<void*>(GetProcAddress(library, function));
}

}  // namespace vx::cpu::windows
