#include "support/thread_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <latch>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace tp::support {
namespace {

using std::chrono::milliseconds;

TEST(ThreadPoolTest, RangesCoverEachIndexOnce) {
  ThreadPool pool(4);
  for (const int64_t count : {0, 1, 7, 64, 10'001}) {
    std::vector<int> visits(count);
    pool.RunRanges(4, count, 8, [&](int64_t begin, int64_t end) {
      EXPECT_EQ(begin % 8, 0);
      for (int64_t i = begin; i < end; ++i) ++visits[i];
    });
    EXPECT_EQ(visits, std::vector<int>(count, 1));
  }
}

TEST(ThreadPoolTest, ARangesExceptionReachesTheCaller) {
  ThreadPool pool(3);
  const auto fail_at_end = [](int64_t /*begin*/, int64_t end) {
    if (end == 1000) throw std::range_error("the last");
  };
  EXPECT_THROW(pool.RunRanges(3, 1000, 1, fail_at_end), std::range_error);
}

TEST(ThreadPoolTest, BlockedTasksRunSideBySide) {
  ThreadPool pool(3);
  // In the second round, the workers have to be woken.
  for (int round = 0; round < 2; ++round) {
    std::latch all_started(3);
    std::atomic<int> finished = 0;
    pool.RunTasks(3, 3, [&](int64_t /*i*/) {
      all_started.arrive_and_wait();
      ++finished;
    });
    EXPECT_EQ(finished, 3);
    std::this_thread::sleep_for(milliseconds(20));
  }
}

TEST(ThreadPoolTest, TheCallerSleepsWhileATaskBlocks) {
  ThreadPool pool(2);
  const std::thread::id caller = std::this_thread::get_id();
  std::latch both_started(2);
  const std::clock_t start = std::clock();
  pool.RunTasks(2, 2, [&](int64_t /*i*/) {
    both_started.arrive_and_wait();
    if (std::this_thread::get_id() == caller) return;
    std::this_thread::sleep_for(milliseconds(400));
  });
  EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 20);
}

TEST(ThreadPoolTest, OneThreadRunsTasksInOrderUntilOneFails) {
  ThreadPool pool(4);
  std::vector<int64_t> started;
  const auto task = [&](int64_t i) {
    started.push_back(i);
    if (i == 2) throw std::range_error("the third");
  };
  EXPECT_THROW(pool.RunTasks(1, 10, task), std::range_error);
  EXPECT_EQ(started, (std::vector<int64_t>{0, 1, 2}));
}

TEST(ThreadPoolTest, TheLowestTasksExceptionWins) {
  ThreadPool pool(2);
  std::latch both_started(2);
  std::string message;
  try {
    pool.RunTasks(2, 2, [&](int64_t i) {
      both_started.arrive_and_wait();
      if (i == 0) std::this_thread::sleep_for(milliseconds(20));
      throw std::range_error(std::to_string(i));
    });
  } catch (const std::range_error& error) {
    message = error.what();
  }
  EXPECT_EQ(message, "0");
}

TEST(ThreadPoolTest, CallsMayBeConcurrentAndNested) {
  ThreadPool pool(3);
  std::atomic<int64_t> total = 0;
  const auto call = [&] {
    for (int round = 0; round < 200; ++round) {
      pool.RunTasks(3, 5, [&](int64_t /*i*/) {
        pool.RunRanges(3, 100, 1, [&](int64_t begin, int64_t end) {
          total += end - begin;
        });
      });
    }
  };
  std::thread other(call);
  call();
  other.join();
  EXPECT_EQ(total, 2 * 200 * 5 * 100);
}

}  // namespace
}  // namespace tp::support
