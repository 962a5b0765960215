/* bad_calls CONFIG: makes calls that cannot succeed, and prints "call: status: message" for each.
 * Then it shows that the engine still gives logits. */
#include "tests/embedding/host.h"

static tandem_engine *engine;
static tandem_error error;

static void report(const char *call, tandem_status status) {
    CHECK(status == error.status);
    printf("%s: %d: %s\n", call, status, error.message);
    error = (tandem_error){0};
}

static tandem_status generate(const tandem_token *tokens, size_t count, const tandem_bias *bias) {
    tandem_request request;
    tandem_request_init(engine, &request, sizeof request);
    request.tokens = tokens;
    request.token_count = count;
    request.biases = bias;
    request.bias_count = bias != NULL;
    request.max_tokens = 1;
    Answer answer;
    tandem_status status = tandem_submit(engine, &request, NULL, &error);
    return status == TANDEM_OK ? await_answer(engine, &answer, &error) : status;
}

static void use_bad_token(tandem_sequence *sequence, tandem_token token) {
    char *text = NULL;
    size_t length = 0;
    report("bad prompt", generate(&token, 1, NULL));
    report("bad bias", generate(&(tandem_token){40}, 1, &(tandem_bias){token, 1}));
    report("bad feed", tandem_sequence_feed(sequence, &token, 1, NULL, 0, &error));
    report("bad text", tandem_detokenize(engine, &token, 1, &text, &length, &error));
    CHECK(!tandem_token_bytes(engine, token, &length));
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    engine = open_engine(argv[1]);
    const tandem_info *info = tandem_engine_info(engine);
    size_t too_many = (size_t)info->context + 1;
    tandem_token *tokens = calloc(too_many, sizeof *tokens);
    float *logits = calloc((size_t)info->vocabulary_size, sizeof *logits);
    CHECK(tokens && logits);
    report("long prompt", generate(tokens, too_many, NULL));
    report("full prompt", generate(tokens, too_many - 1, NULL));
    report("empty prompt", generate(tokens, 0, NULL));

    tandem_sequence *sequence = NULL;
    CHECK_OK(tandem_sequence_new(engine, &sequence, &error));
    report("long feed", tandem_sequence_feed(sequence, tokens, too_many, logits, 1, &error));
    use_bad_token(sequence, -1);
    use_bad_token(sequence, info->vocabulary_size);
    use_bad_token(sequence, INT32_MAX);
    tandem_cancel(engine, UINT64_MAX);
    tandem_pause(engine, 0, true);
    CHECK(!tandem_next_event(engine, 0));

    CHECK_OK(tandem_sequence_feed(sequence, tokens, 1, logits, 1, &error));
    CHECK(logits[0] != logits[1]);
    tandem_sequence_free(sequence);
    tandem_engine_close(engine);
    free(tokens);
    free(logits);
    return 0;
}
