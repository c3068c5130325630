// PTX as the interpreter sees it: modules, which are indexed, and kernels, which are decoded.
#pragma once

#include <map>

#include "base.h"

namespace ptxsim {

struct Warp;
struct Instr;
struct Function;
using Handler = void (*)(Warp&, const Instr&, Mask);

// Constant memory counts as global, and the parameters of a call as local.
enum class Space : uint8_t { Generic, Global, Shared, Local, Param };
enum class Kind : uint8_t { None, Pred, Bits, Unsigned, Signed, Float, Half, BFloat, Tf32 };
enum class Round : uint8_t { Nearest, Zero, Down, Up, Away };
enum class Flow : uint8_t { Next, Label, Branch, Switch, Call, Return, Exit, Barrier, Collective };
enum class Unit : uint8_t { Other, Load, Store, Shared, Local, Atomic, SharedAtomic, Mma, Barrier };

struct Type {
  Kind kind = Kind::None;
  uint8_t bits = 0;   // of one value
  bool pair = false;  // as in f16x2
  bool is_float() const { return kind >= Kind::Float; }
  int bytes() const { return bits * (1 + pair) / 8; }
};
Type type_named(Text word);

// A register of the frame, or if negative, an entry of `constants` by its complement.
using Operand = int32_t;
extern Lanes* constants;
Operand constant(uint64_t value);

// What one instruction did in the current launch. The cost is in sectors or shared-memory passes.
struct Tally {
  uint64_t runs, lanes, cost, least;
  Unit unit;
};

struct Instr {
  Handler run = nullptr;
  Operand guard = 0;  // 0 for none
  Mask guard_flip = 0;
  Flow flow = Flow::Next;
  Space space = Space::Generic;
  Round round = Round::Nearest;
  bool ftz = false, sat = false, relu = false, negated = false;  // negated: an operand has a `!`
  uint8_t count = 0, width = 1, mode = 0;  // operands; vector elements; the handler's own
  Type type, from;
  Operand arg[16] = {};  // vectors are spread out, and an address is a base and an offset
  Operand members = 0;   // the mask of a collective; 0 if it takes the whole warp
  int target = 0;        // an instruction, or an entry of the function's calls or switches
  int rank = 0, loop_end = 0;
  int file = 0, line = 0;
  Text text;
  mutable Tally tally{};
};

struct Slot {
  uint32_t offset, size;
};

struct Call {
  const Function* callee;  // null if it is given by `arg[0]`
  std::vector<Slot> inputs, outputs;
};

// A register that is set when a frame begins: `name` is as %tid.x, or empty for a local's address.
struct Preset {
  Operand reg;
  Text name;
  uint32_t offset;
};

struct Function {
  Text name;
  std::vector<Instr> code;  // empty if it is external
  std::vector<Slot> inputs, outputs;
  std::vector<Call> calls;
  std::vector<std::vector<int>> switches;
  std::vector<Preset> presets;
  int registers = 1;  // register 0 takes what is discarded
  uint32_t local_size = 0;
};

// Gives each instruction a rank. Running the lowest first makes lanes meet again early.
void rank_blocks(Function&);

struct Symbol {
  Text name;
  const char* text = nullptr;  // where its declaration starts
  bool is_function = false;
  uint64_t address = 0, size = 0;  // of a global, once it has been used
};

// Shared addresses start above 0, so that a null one faults.
constexpr uint32_t kStaticShared = 1024, kDynamicShared = 64 * 1024;

class Module;

struct Kernel {
  Module* module;
  std::string name, title;
  const Function* entry = nullptr;
  std::map<Text, Function> functions;
  std::map<const char*, uint32_t> shared;  // addresses, by declaration
  uint32_t param_size = 0, shared_size = 0, dynamic_limit = 0;
  uint32_t max_threads = 1024, exact_threads = 0;
  bool watched = false;  // its title holds PTXSIM_WATCH
  bool launched = false;

  const Function& function(const Symbol&);  // decodes it at first use
};

class Module {
 public:
  explicit Module(const void* image) : image_(image) {}

  bool has_ptx();
  int arch() { return has_ptx() ? arch_ : 0; }
  Kernel* kernel(const std::string& name);
  Symbol* symbol(Text name);
  uint64_t address_of(Symbol&);  // allocates and initialises a global at first use
  std::string source_of(const Instr&) const;

 private:
  void index();

  const void* image_;
  std::string text_;
  int arch_ = 0;
  std::map<Text, Symbol> symbols_;
  std::map<int, Text> files_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace ptxsim
