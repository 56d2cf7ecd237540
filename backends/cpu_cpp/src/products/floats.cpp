#include "products/floats.h"

#include <vector>

#include "loops/tile_copy.h"
#include "products/bfloats.h"
#include "support/packing.h"

namespace oarlock_cpu {
namespace {

constexpr int64_t kLargestCopy = 8 << 20;  // Elements.
constexpr int64_t kSmallWorkspace = 4096;  // Elements. Up to this it goes on the stack.

// Runs `body(task, workspace)` for each task, with `size` elements of working memory.
template <class T, class Body>
int32_t with_workspace(const OarlockCall* call, int64_t size, int64_t tasks, int64_t work,
                       Body body) {
  T* const shared = size > kSmallWorkspace ? scratch<T>(call, size * call->num_threads) : nullptr;
  if (size > kSmallWorkspace && shared == nullptr) return OARLOCK_MEMORY_ERROR;
  parallel_each(call, tasks, work, [&](int64_t task, int worker) {
    alignas(64) T local[kSmallWorkspace];
    body(task, shared != nullptr ? shared + worker * size : local);
  });
  return OARLOCK_OK;
}

template <class T>
void unpack_b(const OarlockTensor* b, const void* form) {
  const int last = b->ndim - 1;
  const int64_t depth = b->shape[last - 1];
  for (int64_t column = 0; column < b->shape[last]; column += kPanel<T>) {
    copy_tile({data_of<T>(b) + column * b->strides[last], b->strides[last - 1], b->strides[last]},
              {static_cast<const T*>(form) + column * depth, kPanel<T>, 1}, depth,
              std::min(kPanel<T>, b->shape[last] - column), sizeof(T));
  }
}

// Sets `packed_b` where packing pays: to the host's cached copy of that input, or to a new
// one.
template <class T>
int32_t prepack(const OarlockCall* call, Product<T>& product, int32_t input) {
  const auto pack = [&](T* packed) {
    // A task reads a good stretch of each row.
    const int64_t grain = round_up(grain_for(product.depth), 8 * kPanel<T>);
    parallel_for(call, product.columns, grain, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t column = begin; column < end; column += grain) {
        pack_b(packed + column * product.depth, product.b.from(0, column), product.depth,
               std::min(grain, end - column));
      }
    });
  };
  const int64_t size = packed_size(product);
  if (Gemm<T>::is_worth_keeping_b(product)) {
    // One weight may be used both as it is and transposed.
    const bool by_rows = product.b.column_stride < product.b.row_stride;
    constexpr const char* kTags[2][2] = {{"panels of columns", "panels of rows"},
                                         {"double panels of columns", "double panels of rows"}};
    const bool is_input = product.b.data == call->inputs[input]->data;  // Or else a conversion.
    product.packed_b = kept_alone<T>(call, input, kTags[sizeof(T) == 8][by_rows], size, pack,
                                     is_input ? unpack_b<T> : nullptr);
  }
  if (product.packed_b != nullptr) return OARLOCK_OK;
  if (!restore(call, input)) return OARLOCK_MEMORY_ERROR;
  if (size <= kLargestCopy && Gemm<T>::is_worth_packing_b(product)) {
    T* const copy = scratch<T>(call, size);
    if (copy == nullptr) return OARLOCK_MEMORY_ERROR;
    pack(copy);
    product.packed_b = copy;
  }
  return OARLOCK_OK;
}

template <class T>
Gemm<T> gemm_for(const Product<T>& product, int64_t parts) {
  return {product, std::clamp<int64_t>(work_of(product) / kWorkPerTask, 1, parts),
          product.packed_b != nullptr};
}

// The tasks of one product. Where Gemm asks for it, they are parts of slices of the depth
// (split-K).
template <class T>
class Job {
 public:
  Job(const OarlockCall* call, const Product<T>& whole)
      : whole_(whole),
        slices_(whole.packed_b == nullptr ? Gemm<T>::slices_for(whole) : 1),
        pitch_(round_up(whole.rows * whole.columns, 64)),
        partial_(slices_ > 1 ? scratch<T>(call, slices_ * pitch_) : nullptr),
        gemm_(gemm_for(slices_ > 1 && has_memory() ? slice(slices_ - 1) : whole,  // The deepest.
                       ceil_div(call->num_threads, slices_))) {}

  bool has_memory() const { return slices_ == 1 || partial_ != nullptr; }
  int64_t tasks() const { return slices_ * gemm_.part_count(); }
  int64_t work() const { return work_of(whole_); }
  int64_t workspace_size() const { return gemm_.workspace_size(); }

  void run(int64_t task, T* workspace) const {
    if (slices_ == 1) return gemm_.multiply_part(whole_, task, workspace);
    gemm_.multiply_part(slice(task / gemm_.part_count()), task % gemm_.part_count(), workspace);
  }

  // Adds up the slices.
  void finish() const {
    if (slices_ == 1) return;
    for (int64_t row = 0; row < whole_.rows; ++row) {
      for_each_vector<T>(whole_.columns, [&, partial = partial_ + row * whole_.columns](auto at) {
        Vec<T> total = at.read(partial);
        for (int64_t index = 1; index < slices_; ++index)
          total += at.read(partial + index * pitch_);
        at.write(whole_.output + row * whole_.pitch, total);
      });
    }
    whole_.finish();
  }

 private:
  Product<T> slice(int64_t index) const {
    const int64_t begin = whole_.depth * index / slices_;
    Product<T> product{whole_.a.from(0, begin),
                       whole_.b.from(begin, 0),
                       index == 0 ? whole_.bias : nullptr,
                       partial_ + index * pitch_,
                       whole_.columns,
                       whole_.rows,
                       whole_.columns,
                       whole_.depth * (index + 1) / slices_ - begin};
    product.half_b = whole_.half_b.from(begin, 0);
    return product;
  }

  const Product<T>& whole_;
  int64_t slices_;
  int64_t pitch_;
  T* partial_;
  Gemm<T> gemm_;
};

// Each task of the loop takes the same fraction of every job, so threads get equal shares.
template <class T>
int32_t run_jobs(const OarlockCall* call, const Job<T>* first, const Job<T>* last) {
  int64_t tasks = 0;
  int64_t work = 0;
  int64_t size = 0;
  for (const Job<T>* job = first; job != last; ++job) {
    if (!job->has_memory()) return OARLOCK_MEMORY_ERROR;
    tasks = std::max(tasks, job->tasks());
    work += job->work();
    size = std::max(size, job->workspace_size());
  }
  if (tasks == 0) return OARLOCK_OK;
  const int32_t status =
      with_workspace<T>(call, size, tasks, work / tasks, [&](int64_t task, T* workspace) {
        for (const Job<T>* job = first; job != last; ++job) {
          const int64_t own = task * job->tasks() / tasks;
          if (own < (task + 1) * job->tasks() / tasks) job->run(own, workspace);
        }
      });
  for (const Job<T>* job = first; job != last && status == OARLOCK_OK; ++job) job->finish();
  return status;
}

}  // namespace

template <class T>
int32_t multiply_each(const OarlockCall* call, const Batch<T>& batch) {
  const int64_t count = batch.axes.size();
  const Gemm<T> gemm =
      gemm_for(batch.first, count >= 4 * int64_t{call->num_threads} ? 1 : call->num_threads);
  const int64_t parts = gemm.part_count();
  return with_workspace<T>(call, gemm.workspace_size(), count * parts, work_of(batch.first) / parts,
                           [&](int64_t task, T* workspace) {
                             gemm.multiply_part(batch[task / parts], task % parts, workspace);
                           });
}

template <class T>
int32_t multiply_together(const OarlockCall* call, Product<T>* products, int32_t count,
                          int32_t first_input) {
  if constexpr (std::is_same_v<T, float>) {
    if (const auto status = try_as_bfloats(call, products, count)) return *status;
  }
  for (int32_t i = 0; i < count && first_input >= 0; ++i) {
    if (products[i].columns == 0) continue;
    const int32_t status = prepack(call, products[i], first_input + i);
    if (status != OARLOCK_OK) return status;
  }
  if (count == 1) {
    const Job<T> job(call, *products);
    return run_jobs(call, &job, &job + 1);
  }
  std::vector<Job<T>> jobs;
  jobs.reserve(count);
  for (int32_t i = 0; i < count; ++i) {
    if (products[i].columns > 0) jobs.emplace_back(call, products[i]);
  }
  return run_jobs(call, jobs.data(), jobs.data() + jobs.size());
}

template int32_t multiply_each(const OarlockCall*, const Batch<float>&);
template int32_t multiply_each(const OarlockCall*, const Batch<double>&);
template int32_t multiply_together(const OarlockCall*, Product<float>*, int32_t, int32_t);
template int32_t multiply_together(const OarlockCall*, Product<double>*, int32_t, int32_t);

}  // namespace oarlock_cpu
