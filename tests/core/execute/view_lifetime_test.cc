// A view holds no reference to its device. It holds its owner, which does.

#include <gtest/gtest.h>

#include <utility>

#include "tests/harness/fake_plugin.h"

namespace tensorplug::testing {
namespace {

// The only handle of a tensor, and the only holder of its device.
tp::Tensor MatrixOn(FakePlugin& fake) {
  return tp::Tensor::FromVector<float>({1, 2, 3, 4}, {2, 2}, fake.Load());
}

// `view` is all that is left of the plugin's tensors and of its device.
void ExpectWorksAndFreesAll(const FakePlugin& fake, tp::Tensor view,
                            const Floats& values, const Floats& doubled) {
  ASSERT_EQ(fake.uploads, 1);  // So the view is no copy.
  ASSERT_EQ(fake.deallocations, 0);
  ASSERT_EQ(fake.closes, 0);
  EXPECT_EQ(view.ToVector<float>(), values);
  EXPECT_EQ((view + view).ToVector<float>(), doubled);
  EXPECT_EQ(fake.closes, 0);
  view = tp::Tensor();
  EXPECT_EQ(fake.deallocations, fake.uploads);
  EXPECT_EQ(fake.closes, 1);
}

TEST(ViewOfAPayload, OutlivesTheHandlesOfItsOwnerAndItsDevice) {
  FakePlugin& fake = FakePlugin::New();
  fake.table.flags = TP_DEVICE_FLAT;
  tp::Tensor view = tp::Op("reshape")({MatrixOn(fake)}, {-1});
  ExpectWorksAndFreesAll(fake, std::move(view), {1, 2, 3, 4}, {2, 4, 6, 8});
}

TEST(IndirectView, OutlivesTheHandlesOfItsOwnerAndItsDevice) {
  FakePlugin& fake = FakePlugin::New();
  tp::Tensor view;
  tp::Check(tp::api->make_mutable(nullptr, MatrixOn(fake).get(), view.out()));
  view = tp::Op("matrix_transpose")({view});
  view = tp::Op("select")({view}, {0, 1});
  ExpectWorksAndFreesAll(fake, std::move(view), {2, 4}, {4, 8});
}

}  // namespace
}  // namespace tensorplug::testing
