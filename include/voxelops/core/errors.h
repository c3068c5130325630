// How an op refuses its arguments. Each binding turns a fault into its own kind of error.
#pragma once

#include <voxelops/core/base.h>

#include <string>
#include <string_view>

// For code that runs on a failure or at loading: it is compiled once, and for size.
#define VX_RARE inline __attribute__((noinline, cold))

namespace vx {

enum class Fault { value, type, index, duplicate };

struct Error : std::runtime_error {
  Fault fault;

  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault(fault) {}
};

// Parts of a message: a number written as 1,234,567, and a list written as [1, 2] or (1, 2).
struct Grouped {
  int64_t value;
};

struct Listed {
  Ints values;
  const char* brackets = "[]";
};

VX_RARE std::string text(std::string_view words) { return std::string(words); }
VX_RARE std::string text(int64_t number) { return std::to_string(number); }

VX_RARE std::string text(Grouped number) {
  std::string digits = text(number.value);
  for (int at = int(digits.size()) - 3; at > (number.value < 0); at -= 3) digits.insert(at, ",");
  return digits;
}

VX_RARE std::string text(const Listed& list) {
  std::string result(1, list.brackets[0]);
  for (int i = 0; i < list.values.size; ++i) result += (i ? ", " : "") + text(list.values[i]);
  return result + list.brackets[1];
}

VX_RARE std::string text(const Ints& values) { return text(Listed{values, "()"}); }

// Any of those behind one type, so that a message costs the compiler little.
struct Part {
  const void* value;
  std::string (*written)(const void*);

  Part(const char* words)
      : value(words), written([](const void* at) { return text(static_cast<const char*>(at)); }) {}
  template <class T>
  Part(const T& part)
      : value(&part), written([](const void* at) { return text(*static_cast<const T*>(at)); }) {}
};

[[noreturn]] VX_RARE void throw_error(Fault fault, std::initializer_list<Part> parts) {
  std::string message;
  for (const Part& part : parts) message += part.written(part.value);
  throw Error(fault, message);
}

template <class... Parts>
[[noreturn]] VX_RARE void fail(Fault fault, const Parts&... parts) {
  throw_error(fault, {Part(parts)...});
}

template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) fail(Fault::value, parts...);
}

inline void require_range(const char* name, int64_t value, int64_t least, int64_t most) {
  require(least <= value && value <= most, name, " must be from ", least, " to ", most, ", got ",
          value);
}

inline void require_range(const char* name, const Ints& values, int64_t least, int64_t most) {
  for (int i = 0; i < values.size; ++i) require_range(name, values[i], least, most);
}

inline void require_rows(const char* name, int64_t count) {
  require(count <= kMaxRows, name, " may have at most ", Grouped{kMaxRows}, " rows, got ",
          Grouped{count});
}

}  // namespace vx
