#include "reports/location.h"

#include <fmt/format.h>

#include "base/units.h"

namespace lockstep {

std::string Location::Place() const {
  std::string text = position < 0 ? "" : fmt::format("position {}, ", WithCommas(position));
  if (layer >= 0) text += fmt::format("layer {}, ", layer);
  if (row >= 0) text += fmt::format("compressed row {}, ", WithCommas(row));
  return text + tensor;
}

std::string Location::Text() const {
  const std::string text =
      Place() + (element < 0 ? ": " : fmt::format(": element {} is ", element));
  if (expected.find("nan") != std::string::npos) {
    return text + got + ", and NaN in the reference, which never passes: are the weights intact?";
  }
  return fmt::format("{}{}, expected {}", text, got, expected);
}

}  // namespace lockstep
