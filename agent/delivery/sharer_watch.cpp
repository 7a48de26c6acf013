#include "agent/delivery/sharer_watch.hpp"

namespace rowcall {

SharerWatch::SharerWatch(const JobConfig& job, const SinkConfig& sink, state::SinkStore& store)
    : sink_(sink), store_(store) {
  if (const auto found = job.sharers.find(sink.name); found != job.sharers.end()) sharers_ = &found->second;
}

void SharerWatch::judge(state::Run& run) {
  using Yields = state::Run::Yields;
  if (sharers_ == nullptr || (!sink_.latest && run.saved && run.yields == Yields::never)) return;
  if (!watched_.contains(run.position)) {
    watched_ = {};
    overtaken_ = store_.overtaken_by(*sharers_, *ready_);
    for (const state::Run& each : *ready_) watched_.add(each.position);
  } else if (!is_fresh_) {
    overtaken_ = store_.overtaken_by(*sharers_, {});
  }
  is_fresh_ = true;
  if (!overtaken_.contains(run.position)) return;
  if (sink_.latest) {
    run.event.may_be_stale = true;
  } else {
    run.yields = Yields::now;
  }
}

}  // namespace rowcall
