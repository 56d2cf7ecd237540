// recurrence and its gradient. Sequences do not depend on one another, so each thread takes some of
// them through all the steps, with the weights packed once.
#include <string_view>

#include "kernels/families.h"
#include "loops/gemm.h"
#include "support/vector_math.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kMostRows = 48;

enum class Cell : uint8_t { Lstm, Gru, Tanh, Relu };

Cell cell_of(const OarlockCall* call) {
  const std::string_view name = attribute(call, "cell").string;
  if (name == "lstm") return Cell::Lstm;
  if (name == "gru") return Cell::Gru;
  return name == "tanh" ? Cell::Tanh : Cell::Relu;
}

// One sequence at one step. An LSTM's memory lies `part` elements after its hidden state.
template <class T>
struct Step {
  template <class At>
  Vec<T> sum(At at, int gate) const {
    return at.read(of_input + gate * width) + at.read(of_state + gate * width);
  }
  template <class At>
  Vec<T> gate(At at, int index) const {
    return vector_sigmoid(sum(at, index));
  }
  template <class At>
  Vec<T> candidate(At at, Vec<T> reset) const {
    return vector_tanh(at.read(of_input + 2 * width) + reset * at.read(of_state + 2 * width));
  }

  const T* of_input;
  const T* of_state;
  const T* before;
  int64_t width;
  int64_t part;
};

template <class T>
void advance(Cell cell, Step<T> step, T* after) {
  for_each_vector<T>(step.width, [=](auto at) {
    if (cell == Cell::Lstm) {
      const Vec<T> memory = step.gate(at, 1) * at.read(step.before + step.part) +
                            step.gate(at, 0) * vector_tanh(step.sum(at, 2));
      at.write(after + step.part, memory);
      at.write(after, step.gate(at, 3) * vector_tanh(memory));
    } else if (cell == Cell::Gru) {
      const Vec<T> fresh = step.candidate(at, step.gate(at, 0));
      at.write(after, (at.read(step.before) - fresh) * step.gate(at, 1) + fresh);
    } else {
      const Vec<T> sum = step.sum(at, 0);
      at.write(after, cell == Cell::Tanh ? vector_tanh(sum) : maximum(sum, Vec<T>(T(0))));
    }
  });
}

// Takes the gradient of the state after a step, in `hidden` and `memory`. Leaves there what reaches
// the state before it by no product, and writes the gradients of the gates' sums.
template <class T>
void retreat(Cell cell, Step<T> step, const T* after, T* hidden, T* memory, T* sums) {
  for_each_vector<T>(step.width, [=](auto at) {
    const Vec<T> one(T(1));
    const Vec<T> zero(T(0));
    const auto put = [&](int gate, Vec<T> value) { at.write(sums + gate * step.width, value); };
    const Vec<T> grad = at.read(hidden);
    at.write(hidden, zero);
    if (cell == Cell::Lstm) {
      const Vec<T> admitted = step.gate(at, 0);
      const Vec<T> kept = step.gate(at, 1);
      const Vec<T> fresh = vector_tanh(step.sum(at, 2));
      const Vec<T> shown = step.gate(at, 3);
      const Vec<T> squashed = vector_tanh(at.read(after + step.part));
      const Vec<T> to_memory = at.read(memory) + grad * shown * (one - squashed * squashed);
      put(0, to_memory * fresh * admitted * (one - admitted));
      put(1, to_memory * at.read(step.before + step.part) * kept * (one - kept));
      put(2, to_memory * admitted * (one - fresh * fresh));
      put(3, grad * squashed * shown * (one - shown));
      at.write(memory, to_memory * kept);
    } else if (cell == Cell::Gru) {
      const Vec<T> reset = step.gate(at, 0);
      const Vec<T> kept = step.gate(at, 1);
      const Vec<T> fresh = step.candidate(at, reset);
      const Vec<T> to_fresh = grad * (one - kept) * (one - fresh * fresh);
      put(0, to_fresh * at.read(step.of_state + 2 * step.width) * reset * (one - reset));
      put(1, grad * (at.read(step.before) - fresh) * kept * (one - kept));
      put(2, to_fresh * reset);
      put(3, to_fresh);
      at.write(hidden, grad * kept);
    } else {
      const Vec<T> state = at.read(after);
      put(0, cell == Cell::Tanh ? grad * (one - state * state)
                                : xsimd::select(state > zero, grad, zero));
    }
  });
}

// Runs `body(first, count, multiply)` for blocks of rows, where `multiply(a)` gives the contiguous
// product of those rows of `a` with `b`, which is made of input `weight`.
template <class T, class Body>
int32_t in_blocks(const OarlockCall* call, int32_t weight, Product<T> whole, int64_t steps,
                  Body body) {
  const int64_t batch = whole.rows;
  const int64_t blocks = round_up(ceil_div(batch, kMostRows), call->num_threads);
  whole.rows = ceil_div(batch, blocks);
  const auto pack = [&](T* packed) { pack_b(packed, whole.b, whole.depth, whole.columns); };
  const int64_t size = packed_size(whole);
  whole.packed_b = kept<T>(call, weight, "panels", size, pack);
  if (whole.packed_b == nullptr) {
    T* const packed = scratch<T>(call, size);
    if (packed == nullptr) return OARLOCK_MEMORY_ERROR;
    pack(packed);
    whole.packed_b = packed;
  }
  const Gemm<T> gemm(whole, 1, true);
  const int64_t result_room = round_up(whole.rows * whole.columns, 64);
  const int64_t room = result_room + round_up(gemm.workspace_size(), 64);
  T* const memory = scratch<T>(call, room * call->num_threads);
  if (memory == nullptr) return OARLOCK_MEMORY_ERROR;
  const int64_t work = std::min(work_of(whole), kWorkPerTask) * std::min(steps, kWorkPerTask);
  parallel_each(call, ceil_div(batch, whole.rows), work, [&](int64_t block, int worker) {
    Product<T> product = whole;
    product.rows = std::min(whole.rows, batch - block * whole.rows);
    product.output = memory + worker * room;
    body(block * whole.rows, product.rows, [&](const T* a) {
      product.a.data = a;
      gemm.multiply(product, product.output + result_room);
      return product.output;
    });
  });
  return OARLOCK_OK;
}

// The lengths of a tensor of states, and the distances within it.
struct States {
  explicit States(const OarlockTensor& x)
      : parts(x.shape[0]), steps(x.shape[1] - 1), batch(x.shape[2]), width(x.shape[3]) {}

  int64_t at(int64_t step, int64_t row) const { return (step * batch + row) * width; }
  int64_t part() const { return at(steps + 1, 0); }

  int64_t parts;
  int64_t steps;
  int64_t batch;
  int64_t width;
};

template <class T>
int32_t recurrence(const OarlockCall* call) {
  const Cell cell = cell_of(call);
  const States shape(*call->outputs[0]);
  const int64_t gates = call->inputs[0]->shape[2];
  const T* const x = data_of<T>(call->inputs[0]);
  T* const states = data_of<T>(call->outputs[0]);
  for (int64_t part = 0; part < shape.parts; ++part) {
    std::copy_n(data_of<T>(call->inputs[1]) + shape.at(part, 0), shape.at(1, 0),
                states + part * shape.part());
  }
  const Product<T> product{{nullptr, shape.width, 1},
                           {data_of<T>(call->inputs[2]), 1, shape.width},
                           data_of<T>(call->inputs[3]),
                           nullptr,
                           gates,
                           shape.batch,
                           gates,
                           shape.width};
  return in_blocks(call, 2, product, shape.steps, [&](int64_t first, int64_t count, auto multiply) {
    for (int64_t step = 0; step < shape.steps; ++step) {
      const T* const projected = multiply(states + shape.at(step, first));
      for (int64_t row = first; row < first + count; ++row) {
        advance<T>(cell,
                   {x + (step * shape.batch + row) * gates, projected + (row - first) * gates,
                    states + shape.at(step, row), shape.width, shape.part()},
                   states + shape.at(step + 1, row));
      }
    }
  });
}

template <class T>
int32_t recurrence_grad(const OarlockCall* call) {
  const Cell cell = cell_of(call);
  const States shape(*call->inputs[3]);
  if (shape.at(1, 0) == 0) return OARLOCK_OK;
  const auto input = [call](int index) -> const T* { return data_of<T>(call->inputs[index]); };
  const int64_t gates = call->inputs[1]->shape[2];
  const int64_t pitch = call->outputs[0]->shape[2];
  T* const sums = data_of<T>(call->outputs[0]);
  T* const carried = data_of<T>(call->outputs[1]);  // The gradient of the state at each step.
  std::fill_n(carried, shape.at(shape.parts, 0), T(0));
  const Product<T> product{{nullptr, pitch, 1},
                           {input(4), shape.width, 1},
                           nullptr,
                           nullptr,
                           shape.width,
                           shape.batch,
                           shape.width,
                           gates};
  return in_blocks(call, 4, product, shape.steps, [&](int64_t first, int64_t count, auto multiply) {
    const auto add = [&](int64_t part, const T* addend) {
      T* const total = carried + shape.at(part, first);
      for_each_vector<T>(count * shape.width,
                         [=](auto at) { at.write(total, at.read(total) + at.read(addend)); });
    };
    for (int64_t step = shape.steps; step >= 0; --step) {
      for (int64_t part = 0; part < shape.parts; ++part) {
        add(part, input(0) + part * shape.part() + shape.at(step, first));
      }
      if (step == 0) break;
      const int64_t line = (step - 1) * shape.batch;
      for (int64_t row = first; row < first + count; ++row) {
        retreat<T>(cell,
                   {input(1) + (line + row) * gates, input(2) + (line + row) * gates,
                    input(3) + shape.at(step - 1, row), shape.width, shape.part()},
                   input(3) + shape.at(step, row), carried + shape.at(0, row),
                   carried + shape.at(shape.parts - 1, row), sums + (line + row) * pitch);
      }
      add(0, multiply(sums + (line + first) * pitch));
    }
  });
}

}  // namespace

void add_recurrence(KernelTable& table) {
  table.add_each<Floats>("recurrence", 0,
                         [](auto type) { return recurrence<ElementOf<decltype(type)>>; });
  table.add_each<Floats>("recurrence_grad", 0,
                         [](auto type) { return recurrence_grad<ElementOf<decltype(type)>>; });
}

}  // namespace oarlock_cpu
