#include "plugins/verify/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "support/call_text.h"

namespace tp::verify {
namespace {

using support::AttrText;
using support::ShellWord;

void AddAttrs(const TpOp& op, std::span<const TpAttr> attrs,
              std::vector<std::string>& words) {
  for (const TpParam* param : std::span(op.params, op.num_params)) {
    if (param->kind >= TP_OPERAND || attrs[param->position].kind == TP_NONE) {
      continue;
    }
    words.push_back(
        fmt::format("{}={}", param->name, AttrText(attrs[param->position])));
  }
}

// Leaves off the absent ones at the end.
template <typename Describe>
std::vector<std::string> InputWords(const Step& step, Describe describe) {
  std::vector<std::string> words;
  words.reserve(step.inputs.size());
  for (const Array* input : step.inputs) {
    words.push_back(input != nullptr ? describe(*input) : "None");
  }
  while (!words.empty() && words.back() == "None") words.pop_back();
  return words;
}

// The dtype by which the kit names a case: that of the operands, if any.
DLDataType CaseDtype(const Step& step) {
  for (const TpParam* param : std::span(step.op->params, step.op->num_params)) {
    if ((param->kind == TP_OPERAND || param->kind == TP_OPERANDS) &&
        param->position < step.inputs.size() &&
        step.inputs[param->position] != nullptr) {
      return step.inputs[param->position]->dtype;
    }
  }
  return step.dtypes[0];
}

std::string_view FolderOf(std::string_view path) {
  return path.substr(0, path.rfind('/'));
}

// Adds the files of its plugins that are not in `folder`, innermost first.
void AddFiles(const TpDevice& device, std::string_view folder,
              std::vector<std::string_view>& files) {
  for (const TpDevice* part :
       std::span(device.components, device.num_components)) {
    AddFiles(*part, folder, files);
  }
  if (device.path != nullptr && FolderOf(device.path) != folder) {
    files.emplace_back(device.path);
  }
}

}  // namespace

std::string Line(std::string_view label, std::string_view text) {
  return fmt::format("\n  {:8} {}",
                     label.empty() ? "" : fmt::format("{}:", label), text);
}

std::string CallText(const TpOp& op, std::span<const std::string> inputs,
                     std::span<const TpAttr> attrs) {
  std::vector<std::string> words(inputs.begin(), inputs.end());
  AddAttrs(op, attrs, words);
  return fmt::format("{}({})", op.name, fmt::join(words, ", "));
}

std::string OpLine(const Step& step, std::span<const Array* const> results) {
  std::vector<std::string> types;
  for (const Array* result : results) types.push_back(result->Type());
  const auto inputs = InputWords(step, [](const Array& x) { return x.Type(); });
  return Line("op",
              fmt::format("{} -> {}", CallText(*step.op, inputs, step.attrs),
                          fmt::join(types, ", ")));
}

std::string WorstLines(const support::Mismatch& worst, const Array& array,
                       std::string_view which) {
  std::vector<int64_t> index = array.shape;
  int64_t rest = worst.index;
  for (size_t axis = index.size(); axis-- > 0; rest /= array.shape[axis]) {
    index[axis] = rest % array.shape[axis];
  }
  return Line("wrong",
              fmt::format("{} of {} elements{}{}", worst.count, array.size(),
                          which.empty() ? "" : " of ", which)) +
         Line("worst",
              fmt::format("index [{}], got {}, wanted {}, allowed {:.3g}",
                          fmt::join(index, ", "), worst.got, worst.wanted,
                          worst.allowed));
}

std::string ChangeLines(const Array& wanted, const Array& found,
                        std::string_view which) {
  support::Mismatch first{};
  const size_t size = wanted.item_size();
  for (int64_t i = wanted.size(); i-- > 0;) {
    if (wanted.bytes.compare(i * size, size, found.bytes, i * size, size) !=
        0) {
      first.index = i;
      ++first.count;
    }
  }
  first.got = support::ElementText(found.On(Reference()), first.index);
  first.wanted = support::ElementText(wanted.On(Reference()), first.index);
  return WorstLines(first, found, which);
}

std::string UserLine() {
  const TpContext* link = current_context;
  while (link != nullptr && link->locate == nullptr) link = link->parent;
  const char* place = link != nullptr ? link->locate() : nullptr;
  return place != nullptr ? Line("line", place) : "";
}

std::string CaseOptions(const Step& step) {
  std::vector<std::string> words = InputWords(
      step, [](const Array& x) { return support::ShapeText(x.shape); });
  AddAttrs(*step.op, step.attrs, words);
  std::string options = fmt::format("--only op.{}/{}", step.op->name,
                                    api->dtype_name(CaseDtype(step)));
  if (words.empty()) return options;
  return fmt::format("{} --shapes {}", options,
                     ShellWord(fmt::format("{}", fmt::join(words, " "))));
}

std::string CheckLine(const TpDevice& own, const TpDevice& checked,
                      std::string_view options) {
  std::vector<std::string_view> files;
  AddFiles(checked, FolderOf(own.path != nullptr ? own.path : ""), files);
  // The kit takes one file, and must find any others by their names.
  std::string search;
  for (const std::string_view file : std::span(files).subspan(!files.empty())) {
    search += search.empty() ? "TENSORPLUG_PATH=" : ":";
    search += ShellWord(FolderOf(file));
  }
  return Line("check",
              fmt::format("{}{}tensorplug check {}{} {}", search,
                          search.empty() ? "" : " ",
                          files.empty() ? "" : ShellWord(files[0]) + " ",
                          ShellWord(checked.name), options));
}

}  // namespace tp::verify
