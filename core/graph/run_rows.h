// Runs a plan for a list of requests or steps, in batches and on several threads.

#ifndef GRUVE_GRAPH_RUN_ROWS_H_
#define GRUVE_GRAPH_RUN_ROWS_H_

#include <algorithm>
#include <span>

#include "gruve/graph/plan.h"
#include "gruve/tensor/borrowed_threads.h"

namespace gruve {

// The requester of a whole batch, which is wanted while any of its rows is.
template <typename Item>
class BatchRequester final : public Requester {
 public:
  explicit BatchRequester(std::span<Item* const> batch) : batch_(batch) {}

  absl::Status CheckWanted() const override {
    absl::Status status;
    for (const Item* item : batch_) {
      status = item->CheckWanted();
      if (status.ok()) break;
    }
    return status;
  }

 private:
  const std::span<Item* const> batch_;
};

// Does the work of RunRows on the calling thread, in batches of the plan's best size.
template <typename Item, typename Write, typename Read>
void RunRowsOnThisThread(const Plan& plan, std::span<Item* const> items, Workspace& workspace,
                         const Write& write, const Read& read) {
  // A plan of fewer multiply-adds ends too soon to be worth cancelling.
  constexpr double kMinCancellableWork = 1e8;
  while (!items.empty()) {
    const auto batch = items.first(std::min<size_t>(items.size(), plan.best_row_count()));
    items = items.subspan(batch.size());

    const absl::StatusOr<Rows> rows = plan.Bind(std::ssize(batch), workspace);
    for (size_t row = 0; rows.ok() && row < batch.size(); ++row) write(*batch[row], *rows, row);
    const BatchRequester requester(batch);
    const absl::Status status =
        rows.ok() ? plan.Run(*rows, plan.work() < kMinCancellableWork ? nullptr : &requester)
                  : rows.status();
    if (status.ok()) {
      for (size_t row = 0; row < batch.size(); ++row) read(*batch[row], *rows, row);
    } else if (batch.size() == 1) {
      batch[0]->status = status;
    } else {
      // Halve the batch until the rows that fail stand alone.
      RunRowsOnThisThread(plan, batch.first(batch.size() / 2), workspace, write, read);
      RunRowsOnThisThread(plan, batch.subspan(batch.size() / 2), workspace, write, read);
    }
  }
}

// Runs `plan` with a row for each item. `write(item, rows, row)` fills a row's inputs and
// `read(item, rows, row)` takes its outputs, on any thread of the workspace's team. An item that
// fails gets its `status` set instead, and does not fail the others. A long run stops once
// `CheckWanted()` fails for all of its items.
template <typename Item, typename Write, typename Read>
void RunRows(const Plan& plan, std::span<Item* const> items, Workspace& workspace,
             const Write& write, const Read& read) {
  const int64_t count = std::ssize(items);
  const auto most = static_cast<int64_t>(
      std::min(plan.work() / BorrowedThreads::kMinPartWork, 1.0) * static_cast<double>(count));
  if (most < 2 || workspace.kernel.team() == nullptr || workspace.profile != nullptr) {
    return RunRowsOnThisThread(plan, items, workspace, write, read);
  }
  BorrowedThreads threads(workspace.kernel, most);
  if (std::ssize(workspace.helpers) < threads.size() - 1)
    workspace.helpers.resize(threads.size() - 1);
  // Give each thread the same number of batches.
  const int64_t round = plan.best_row_count() * threads.size();
  const int64_t parts = std::min((count + round - 1) / round * threads.size(), count);
  threads
      .ForEach(parts,
               [&](int64_t part, int thread, Scratch& /*scratch*/) {
                 Workspace& own = thread == 0 ? workspace : workspace.helpers[thread - 1];
                 if (thread > 0) own.kernel.set_team(workspace.kernel.team());
                 const int64_t first = count * part / parts;
                 RunRowsOnThisThread(plan, items.subspan(first, count * (part + 1) / parts - first),
                                     own, write, read);
                 return absl::OkStatus();
               })
      .IgnoreError();
}

}  // namespace gruve

#endif  // GRUVE_GRAPH_RUN_ROWS_H_
