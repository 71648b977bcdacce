#include "harness/diagnosis/repro_file.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "harness/subject/subject.h"
#include "model/maths.h"

namespace lockstep {
namespace {

constexpr int kReproFormat = 1;
// In the order of Step::Kind, and of Logits.
constexpr std::array<std::string_view, 13> kStepWords = {
    "begin",           "begin other", "feed",   "stray",  "save",     "restore", "restore damaged",
    "restore foreign", "restart",     "switch", "prompt", "generate", "draft"};

constexpr std::array<std::string_view, 2> kStateWords = {"planted", "fed"};

constexpr std::array<std::pair<std::string_view, bool Repro::*>, 3> kProbeFlags = {
    {{"without_engram", &Repro::without_engram},
     {"bfloat16", &Repro::bfloat16},
     {"full_far", &Repro::full_far}}};

size_t WordIn(const Field& field, std::span<const std::string_view> words) {
  const auto found = std::ranges::find(words, field.Text());
  if (found == words.end()) field.Reject(fmt::format("must be one of: {}", fmt::join(words, ", ")));
  return found - words.begin();
}

// A misspelt key would silently replay another case.
void DemandKnownKeys(const Field& object, std::initializer_list<std::string_view> keys) {
  for (const auto& member : object.Members()) {
    if (!object.Has(member.first) || std::ranges::count(keys, member.first) > 0) continue;
    object[member.first].Reject(fmt::format("the keys here are: {}", fmt::join(keys, ", ")));
  }
}

// The keys of a step that are left out when they are 0, with their largest values.
constexpr std::array<std::tuple<std::string_view, int64_t Step::*, int64_t>, 5> kStepNumbers = {
    {{"branch", &Step::branch, kMaxContext},
     {"slot", &Step::slot, kMostSlotLimits.slots - 1},
     {"text", &Step::text, 1 << 10},
     {"reject", &Step::reject, kMaxReject},
     {"batch", &Step::batch, kMaxContext}}};

std::string StepLine(const Step& step) {
  std::string line = fmt::format(R"({{"do": "{}")", kStepWords[static_cast<size_t>(step.kind)]);
  if (step.count > 0) line += fmt::format(R"(, "tokens": {})", step.count);
  if (step.kind == Step::Kind::kStray || step.SendsPrompt())
    line += fmt::format(R"(, "kept": {})", step.kept);
  for (const auto& [key, number, most] : kStepNumbers) {
    if (step.*number > 0) line += fmt::format(R"(, "{}": {})", key, step.*number);
  }
  if (step.Feeds())
    line += fmt::format(R"(, "logits": "{}")", kLogitsWords[static_cast<size_t>(step.logits)]);
  return line + "}";
}

Step ParseStep(const Field& field) {
  DemandKnownKeys(field,
                  {"do", "tokens", "kept", "branch", "slot", "text", "reject", "batch", "logits"});
  Step step{static_cast<Step::Kind>(WordIn(field["do"], kStepWords))};
  const bool prompt = step.SendsPrompt();
  if (step.Feeds() || prompt) {
    step.count = field["tokens"].Integer(1, kMaxContext);
  } else if (field.Has("tokens")) {
    step.count = field["tokens"].Integer(0, step.kind == Step::Kind::kBegin ? kMaxContext : 0);
  }
  step.kept = field.Has("kept") ? field["kept"].Integer(0, step.count) : prompt ? step.count : 0;
  for (const auto& [key, number, most] : kStepNumbers) {
    if (field.Has(key)) step.*number = field[key].Integer(0, most);
  }
  if (step.Feeds())
    step.logits = field.Has("logits") ? static_cast<Logits>(WordIn(field["logits"], kLogitsWords))
                                      : Logits::kAll;
  return step;
}

void ParseKnobs(const Field& field, const std::string& source, Knobs& knobs) {
  for (const auto& member : field.Members()) {
    const Field value = field[member.first];
    const auto knob = std::ranges::find(KnobTable(), member.first, &Knob::name);
    if (knob == KnobTable().end() || !IsReplayed(*knob))
      value.Reject("that is not a knob of a case");
    try {
      knob->Set(knobs, value.json().is_string() ? value.Text() : DumpJson(value.json()));
    } catch (const InputError& error) {
      Refuse("{}: {}", source, error.what());
    }
  }
}

}  // namespace

bool IsReplayed(const Knob& knob) {
  return std::holds_alternative<Knob::Integer>(knob.type) ||
         std::holds_alternative<Knob::Choice>(knob.type);
}

std::string ReproText(const Repro& repro) {
  const Case& c = repro.c;
  std::string text = "{\n";
  const auto add = [&](std::string_view key, const Json& value) {
    text += fmt::format("  \"{}\": {},\n", key, DumpJson(value));
  };
  add("repro", kReproFormat);
  add("suite", c.label.suite);
  add("case", c.label.name);
  add("found", repro.found);
  c.shape.empty() ? add("model", repro.model) : add("shape", Json::parse(c.shape));
  if (!c.probe.empty()) {
    add("probe", c.probe);
    add("probe_version", repro.probe_version);
    add("context", repro.context);
    for (const auto& [key, flag] : kProbeFlags) {
      if (repro.*flag) add(key, true);
    }
  }
  add("revision", Name(repro.revision));
  if (!repro.fault.empty()) add("fault", repro.fault);
  Json knobs = Json::object();
  for (const Knob& knob : KnobTable()) {
    if (IsReplayed(knob) && knob.Get(c.knobs) != knob.Get(Knobs()))
      knobs[std::string(knob.name)] = knob.Get(c.knobs);
  }
  add("knobs", knobs);
  add("seed", c.stream.seed);
  add("start", c.stream.start);
  if (c.stream.start > 0) add("state", kStateWords[c.stream.fed ? 1 : 0]);
  std::vector<std::string> steps;
  std::ranges::transform(c.steps, std::back_inserter(steps), StepLine);
  return text + fmt::format("  \"steps\": [\n    {}\n  ]\n}}\n", fmt::join(steps, ",\n    "));
}

Path WriteRepro(const Path& folder, const std::string& stem, const Repro& repro) {
  const std::string text = ReproText(repro);
  Path path = folder / fmt::format("repro-{}.json", stem);
  const auto is_taken = [&] {
    return exists(symlink_status(path)) &&
           !(FileStartsWith(path, text) && file_size(path) == text.size());
  };
  for (int number = 2; is_taken(); ++number)
    path = folder / fmt::format("repro-{}-{}.json", stem, number);
  WriteFile(path, text);
  return path.lexically_normal();
}

bool LooksGenerated(const Path& path) {
  return FileStartsWith(path, fmt::format("{{\n  \"repro\": {},\n  \"suite\": ", kReproFormat));
}

Repro ParseRepro(std::string_view text, const std::string& source) {
  const Json json = ParseJson(text, source);
  const Field root(json, source);
  if (!root.Has("repro")) Refuse("{}: not a repro file: it has no \"repro\" key", source);
  root["repro"].Integer(kReproFormat, kReproFormat);
  DemandKnownKeys(root, {"repro", "suite", "case", "found", "model", "probe", "probe_version",
                         "context", "without_engram", "bfloat16", "full_far", "shape", "revision",
                         "fault", "knobs", "seed", "start", "state", "steps"});
  const auto text_or = [&](std::string_view key, const char* otherwise) {
    return root.Has(key) ? root[key].Text() : otherwise;
  };
  Repro repro{
      text_or("model", "toy"), Revision::k1017, text_or("fault", ""), {}, text_or("found", "")};
  if (root.Has("revision")) {
    repro.revision = static_cast<Revision>(
        WordIn(root["revision"], std::array{Name(Revision::k1017), Name(Revision::kOriginal)}));
  }
  Case& c = repro.c;
  c.label = {text_or("suite", "repro"), text_or("case", source.c_str()), "mixed", 0};
  c.probe = text_or("probe", "");
  if (root.Has("context")) repro.context = root["context"].Integer(1024, 1 << 20);
  if (root.Has("probe_version"))
    repro.probe_version = static_cast<int>(root["probe_version"].Integer(1, 1 << 20));
  for (const auto& [key, flag] : kProbeFlags) repro.*flag = root.Has(key) && root[key].Boolean();
  if (root.Has("shape") && root.Has("model"))
    root["model"].Reject("a case has a model or a shape, not both");
  if (root.Has("shape")) c.shape = DumpJson(root["shape"].Members());
  if (root.Has("knobs")) ParseKnobs(root["knobs"], source, c.knobs);
  if (root.Has("seed")) c.stream.seed = root["seed"].Unsigned();
  if (root.Has("start")) c.stream.start = root["start"].Integer(0, kMaxContext);
  c.stream.fed = root.Has("state") && WordIn(root["state"], kStateWords) == 1 && c.stream.start > 0;
  StepCursor cursor;
  for (const Field& field : root["steps"].Items()) {
    const Step& step = c.steps.emplace_back(ParseStep(field));
    if (step.SendsPrompt() && c.stream.start > 0) field.Reject("a prompt needs a start of 0");
    if (step.kind == Step::Kind::kGenerate && (c.probe.empty() || !cursor.CanTake(step)))
      field.Reject(
          "a reply needs a probe, and a \"kept\" of 1 or more that is less than \"tokens\"");
    if (!cursor.CanTake(step)) {
      field.Reject(
          "cannot follow the steps before it: a feed needs a begin with no stray or prompt since, "
          "a restore needs a save, a draft needs a feed, a rollback needs all logits and a token "
          "that stays, and a batch has only feeds, each in a slot of its own");
    }
    cursor.Take(step);
  }
  if (c.steps.empty()) root["steps"].Reject("must not be empty");
  return repro;
}

}  // namespace lockstep
