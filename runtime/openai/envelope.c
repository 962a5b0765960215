#include "runtime/openai/envelope.h"

#include <errno.h>
#include <inttypes.h>
#include <time.h>
#include <unistd.h>

#include "models/tokenizer/slices.h"
#include "runtime/engine.h"
#include "runtime/openai/json_text.h"

tandem_status envelope_write_head(Reply *reply, tandem_error *error) {
    const Protocol *protocol = reply->protocol;
    uint64_t id[2];
    if (getentropy(id, sizeof id) != 0) {
        return FAIL(error, TANDEM_ERROR_IO, "the system gives no random bytes for an id (%s)",
                    strerror(errno));
    }
    text_append_format(
        &reply->head,
        "{\"id\":\"%s%016" PRIx64 "%016" PRIx64 "\",\"object\":\"%s\",\"created\":%lld,\"model\":",
        protocol->id_prefix, id[0], id[1],
        reply->streams ? protocol->chunk_object : protocol->response_object, (long long)time(NULL));
    json_text_string(&reply->head, slice_of_string(reply->engine->info.name));
    text_append_string(&reply->head, ",\"choices\":[");
    return reply->head.failed ? FAIL_MEMORY(error) : TANDEM_OK;
}

static void write_choice(const Reply *reply, const Choice *choice, ChoicePart part, Text *json) {
    text_append_format(json, "{\"index\":%zu,", choice->index);
    reply->protocol->write_text(choice, part, json);
    text_append_string(json, ",\"logprobs\":");
    if (reply->has_logprobs && (part == CHOICE_WHOLE || choice->lists[0].length > 0)) {
        reply->protocol->write_logprobs(choice, json);
    } else {
        text_append_string(json, "null");
    }
    const char *reason = choice->finish == TANDEM_FINISH_LENGTH ? "\"length\"" : "\"stop\"";
    text_append_format(json, ",\"finish_reason\":%s}", choice->ended ? reason : "null");
}

static void write_usage(const Usage *usage, Text *json) {
    text_append_format(json,
                       ",\"usage\":{\"prompt_tokens\":%" PRId64 ",\"completion_tokens\":%" PRId64
                       ",\"total_tokens\":%" PRId64
                       ",\"prompt_tokens_details\":{\"cached_tokens\":%" PRId64 "}}",
                       usage->prompt_tokens, usage->answer_tokens,
                       usage->prompt_tokens + usage->answer_tokens, usage->cached_tokens);
}

static void write_phase(const char *name, int64_t tokens, int64_t timed_tokens, double seconds,
                        Text *json) {
    text_append_format(json, ",\"%s_n\":%" PRId64 ",\"%s_ms\":", name, tokens, name);
    json_text_real(json, seconds * 1000);
    text_append_format(json, ",\"%s_per_second\":", name);
    json_text_real(json, seconds > 0 ? (double)timed_tokens / seconds : 0);
}

/* The names are llama.cpp's, which chat clients already show. */
static void write_timings(const Usage *usage, Text *json) {
    int64_t read = usage->prompt_tokens - usage->cached_tokens;
    text_append_format(json,
                       ",\"timings\":{\"cache_n\":%" PRId64 ",\"queue_ms\":", usage->cached_tokens);
    json_text_real(json, usage->first_start * 1000);
    write_phase("prompt", read, read, usage_prompt_seconds(usage), json);
    write_phase("predicted", usage->answer_tokens, usage->answer_tokens - usage->first_tokens,
                usage_answer_seconds(usage), json);
    text_append_string(json, "}");
}

void envelope_write_chunk(const Reply *reply, const Choice *choice, ChoicePart part, Text *json) {
    text_append(json, reply->head.data, reply->head.length);
    write_choice(reply, choice, part, json);
    text_append_string(json, "]");
    if (reply->include_usage) {
        text_append_string(json, ",\"usage\":null");
    } else if (reply->ended_count == reply->choice_count) {
        write_timings(&reply->usage, json);
    }
    text_append_string(json, "}");
}

void envelope_write_summary(const Reply *reply, Text *json) {
    text_append(json, reply->head.data, reply->head.length);
    for (size_t i = 0; !reply->streams && i < reply->choice_count; i++) {
        text_append_string(json, i > 0 ? "," : "");
        write_choice(reply, &reply->choices[i], CHOICE_WHOLE, json);
    }
    text_append_string(json, "]");
    write_usage(&reply->usage, json);
    write_timings(&reply->usage, json);
    text_append_string(json, "}");
}
