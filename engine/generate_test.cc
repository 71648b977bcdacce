#include "engine/test_stores.h"

namespace lockstep {
namespace {

class Generating : public StoreTest {
 protected:
  Generating() {
    checkpoint_ = CheckpointOfShape("small");
    knobs_.guard_tokens = 16;
    options_.stop_tokens.emplace();
  }

  Generation Answer(const Tokens& prompt) { return Start().Generate(prompt, options_); }

  static Tokens Then(Tokens text, const Tokens& more) {
    text.insert(text.end(), more.begin(), more.end());
    return text;
  }

  GenerateOptions options_{20, {0.8, 0, 0.9, 5}};
};

TEST_F(Generating, EachTokenIsChosenFromTheLogitsOfAColdRun) {
  const Tokens prompt = SomeTokens(41);
  for (const double temperature : {0.0, 0.8}) {
    options_.sampling.temperature = temperature;
    const Generation reply = Answer(prompt);
    ASSERT_EQ(reply.tokens.size(), 20);
    EXPECT_EQ(reply.finish, Ending::kLength);
    const std::vector<float> rows = Start().Feed(Then(prompt, reply.tokens), Logits::kAll);
    for (int64_t i = 0; i < 20; ++i) {
      const std::span row = std::span(rows).subspan((40 + i) * 384, 384);
      EXPECT_EQ(reply.tokens[i], ChooseToken(row, options_.sampling, 41 + i));
    }
  }
}

TEST_F(Generating, AHitGivesTheTokensOfAMissAndTheNextTurnReusesTheReply) {
  const Tokens prompt = SomeTokens(101);
  const Generation miss = Answer(prompt);
  knobs_.replay_block = 3;
  const Generation hit = Answer(prompt);
  EXPECT_THAT((std::array{miss.reused, miss.computed, hit.reused, hit.computed}),
              ElementsAre(0, 101, 85, 16));
  EXPECT_EQ(hit.tokens, miss.tokens);
  EXPECT_EQ(Ask(Then(Then(prompt, miss.tokens), {7, 8})), 120);
}

TEST_F(Generating, EndsBeforeAStopTokenAndAtTheEndOfTheContext) {
  const Tokens whole = Answer(SomeTokens(9)).tokens;
  options_.stop_tokens = {whole[4]};
  const Generation stopped = Answer(SomeTokens(9));
  EXPECT_EQ(stopped.tokens, Tokens(whole.begin(), whole.begin() + 4));
  EXPECT_EQ(stopped.finish, Ending::kStop);
  EXPECT_EQ(stopped.stop_token, whole[4]);

  options_.stop_tokens.reset();
  options_.max_tokens = 4000;
  options_.sampling = {100};
  EXPECT_EQ(Answer(SomeTokens(9)).stop_token, 1);  // From config.json.

  checkpoint_ = std::make_shared<const Checkpoint>([&] {
    Json shape = Shape("least");
    shape["max_position_embeddings"] = 12;
    WriteSynthetic(shape, 0, scratch_.path() / "short");
    return scratch_.path() / "short";
  }());
  EXPECT_EQ(Answer(SomeTokens(9)).tokens.size(), 3);
  EXPECT_THAT(Answer(SomeTokens(12)).tokens, IsEmpty());
}

TEST_F(Generating, CancellingAtAnyPointLeavesASoundSequenceAndASoundStore) {
  knobs_.chunk_tokens = 7;
  options_.max_tokens = 3;
  for (int allowed = 0; allowed < 10; ++allowed) {  // The lookup, six blocks and three tokens.
    const Tokens prompt = SomeTokens(37, allowed);
    int calls = 0;
    options_.progress = [&](const Generation&) { return ++calls <= allowed; };
    Sequence sequence = Start();
    const Generation reply = sequence.Generate(prompt, options_);
    EXPECT_EQ(reply.finish, Ending::kCancelled);
    EXPECT_EQ(calls, allowed + 1);
    Tokens held = Then(prompt, reply.tokens);
    held.resize(sequence.position());
    EXPECT_EQ(sequence.Feed(Tokens{5}, Logits::kLast), Cold(Then(held, {5})).first);
    Ask(prompt);
  }
}

TEST_F(Generating, ACancelledPrefillEndsSoonAndKeepsAllItsWork) {
  knobs_.chunk_tokens = 10;
  for (const std::string& shape : ShapeNames()) {
    SCOPED_TRACE(shape);
    checkpoint_ = CheckpointOfShape(shape);
    const int64_t end = 30 + LateLayersReach(checkpoint_->config());
    const Tokens prompt = SomeTokens(end + 100);
    options_.progress = [](const Generation& so_far) { return so_far.computed < 30; };
    EXPECT_EQ(Answer(prompt).computed, end);
    // One token later, a row that the late layers left out would still show.
    EXPECT_EQ(Ask(Tokens(prompt.begin(), prompt.begin() + end + 1)), end);
  }
}

TEST_F(Generating, BadOptionsChangeNothing) {
  Sequence sequence = Start();
  sequence.Feed(SomeTokens(5), Logits::kNone);
  EXPECT_REFUSED(sequence.Generate(SomeTokens(9), {-1}), "max_tokens");
  EXPECT_REFUSED(sequence.Generate(SomeTokens(9), {1, {-1}}), "temperature");
  EXPECT_REFUSED(sequence.Generate(SomeTokens(9), {1, {}, Tokens{384}}), "stop token 384");
  EXPECT_EQ(sequence.position(), 5);
}

}  // namespace
}  // namespace lockstep
