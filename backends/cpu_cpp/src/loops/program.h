// Several elementwise kernels, run one after another on a block that stays in the L1 cache. Each
// runs its own loop, so a program gives the very bits that its ops give one by one.
#pragma once

#include <string>
#include <vector>

#include "loops/elementwise.h"

namespace oarlock_cpu {

// Its values are numbered: the call's inputs, and then the result of each step. The last is the
// call's output. One thread at a time may use it.
class Program {
 public:
  static constexpr int kOmitted = -1;
  static constexpr int kMostSteps = 192;

  struct Attribute {
    std::string name;
    OarlockAttribute value;  // Without its name.
  };

  explicit Program(const OarlockCall* call);
  ~Program();

  // Each adds a step of up to kMaxInputs operands, and returns the number of its result.
  int add(const Map& map, const std::vector<int>& operands, OarlockDType result);
  int add(const OarlockKernel& kernel, const std::vector<int>& operands, OarlockDType result,
          std::vector<Attribute> attributes = {});
  OarlockDType dtype_of(int value) const { return dtypes_[value]; }

  // Null, or why no program can run on the call's inputs.
  static const char* decline(const OarlockCall* call);
  // The inputs have the dtypes of those that it was made for, and broadcast to the output's shape.
  void run(const OarlockCall* call);

 private:
  struct Step;
  class Schedule;

  int add_value(OarlockDType dtype);
  const Schedule& schedule_for(uint64_t uniform, uint64_t repeated);

  int cost_ = 0;
  int widest_ = 1;  // The bytes of an element.
  std::vector<OarlockDType> dtypes_;
  std::vector<Step> steps_;
  std::vector<Schedule> schedules_;
};

// This thread's program for the call's dtypes, strings and lists of ints. On first use `build` adds
// the steps, or returns false if it cannot, and then this is null. Valid until the thread's next.
Program* program_for(const OarlockCall* call, bool (*build)(const OarlockCall*, Program&));

}  // namespace oarlock_cpu
