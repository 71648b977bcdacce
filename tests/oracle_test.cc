// The quantisers and angles against the vendor's. tests/oracle_test.py has the whole model.
#include "golden/trace_file.h"
#include "model/rotation.h"
#include "model/test_models.h"

namespace lockstep {
namespace {

std::vector<float> FarValues(const std::string& name) {
  static const Trace far = ReadTrace(TestData("tiny/far.h5"));
  const Dataset& dataset = far.datasets.at(name);
  std::vector<float> values(dataset.words.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = static_cast<float>(dataset.Value(i));
  return values;
}

TEST(Oracle, Quantisers) {
  for (const auto& [name, q] :
       std::map<std::string, Quantiser>{{"fp8_e8m0_b32", Quantiser::kQ8},
                                        {"fp4_e8m0_b32", Quantiser::kQ4k},
                                        {"fp4_e4m3_b16", Quantiser::kQ4c}}) {
    std::vector<float> values = FarValues("quant/input");
    QuantiseRow(q, values);
    EXPECT_EQ(values, FarValues("quant/" + name + "/output")) << name;
  }
  std::vector<float> values = FarValues("quant/bf16/input");
  for (float& value : values) value = Bf(value);
  EXPECT_EQ(values, FarValues("quant/bf16/output"));
}

void ExpectRotation(const std::string& table, const std::vector<float>& frequencies) {
  SCOPED_TRACE(table);
  ASSERT_EQ(frequencies, FarValues(table + "/freqs"));
  const std::vector<float> angles = FarValues(table + "/angle");
  const std::vector<float> cos = FarValues(table + "/cos");
  const std::vector<float> sin = FarValues(table + "/sin");
  size_t i = 0;
  for (const float position : FarValues("positions")) {
    for (const float frequency : frequencies) {
      ASSERT_EQ(Angle(std::lround(position), frequency), angles.at(i));
      // The vendor's library is not correctly rounded, and may be off by one step.
      ASSERT_NEAR(TurnAt(std::lround(position), frequency).cos, cos[i], 0x1p-24);
      ASSERT_NEAR(TurnAt(std::lround(position), frequency).sin, sin[i], 0x1p-24);
      ++i;
    }
  }
  EXPECT_EQ(i, angles.size());
}

TEST(Oracle, Angles) {
  const Config tiny = ReadConfig(TestData("tiny/config.json"));
  ExpectRotation("rope/window", Frequencies(tiny, false));
  ExpectRotation("rope/compressed", Frequencies(tiny, true));
  const Config released = ConfigOfShape(ReleasedShape());
  ExpectRotation("rope_released/window", Frequencies(released, false));
  ExpectRotation("rope_released/compressed", Frequencies(released, true));
}

}  // namespace
}  // namespace lockstep
