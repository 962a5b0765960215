/* POST /v1/chat/completions */
#include "models/tokenizer/slices.h"
#include "runtime/engine.h"
#include "runtime/openai/json_text.h"
#include "runtime/openai/protocol.h"

/* ---- The request ---- */

static void read_logprobs(const Field *body, tandem_request *settings) {
    Field wanted = request_member(body, "logprobs");
    request_boolean(&wanted, &settings->logprobs);
    Field top = request_member(body, "top_logprobs");
    request_integer(&top, 0, TANDEM_MAX_TOP_LOGPROBS, &settings->top_logprobs);
    if (settings->top_logprobs > 0 && !settings->logprobs) {
        request_refuse(&top, TANDEM_ERROR_ARGUMENT, "it needs \"logprobs\": true");
    }
}

static void read_request(Query *query) {
    const Field *body = &query->body;
    query_read_shared(query);
    query_refuse_unsupported(query);
    query_refuse_unsupported_in_chat(query);
    read_logprobs(body, &query->settings);
    /* Any tools that came this far must not be called, so the model is not told of them. */
    dict_set_text(body->sandbox, body->value.dict, "tools", NONE);
    Field messages = request_member(body, "messages");
    query_reserve_prompts(query, &messages, 1);
    query->opens_turn = true;
}

static tandem_status prepare_prompt(const Query *query, QueryPrompt *prompt, tandem_error *error) {
    tandem_status status =
        chat_prompt_from_request(query->engine->chat, query->body.sandbox, query->body.value,
                                 query->engine->info.context, &prompt->tokens, error);
    if (status == TANDEM_ERROR_TEMPLATE || status == TANDEM_ERROR_CONTEXT) {
        error_prefix(error, "%s", prompt->field.name);
    }
    return status;
}

/* ---- The reply ---- */

/* Leaves the object open. A control token adds nothing to the text, so it has no bytes. */
static void open_token(const Tokenizer *tokenizer, tandem_logprob scored, Text *json) {
    Slice piece = tokenizer_piece(tokenizer, scored.token);
    text_append_string(json, "{\"token\":");
    json_text_string(json, piece);
    text_append_string(json, ",\"logprob\":");
    json_text_logprob(json, scored.logprob);
    text_append_string(json, ",\"bytes\":");
    if (tokenizer_is_control(tokenizer, scored.token)) {
        text_append_string(json, "null");
    } else {
        json_text_bytes(json, piece);
    }
}

static void add_logprobs(const Tokenizer *tokenizer, const ScoredToken *scored, Choice *choice) {
    Text *content = &choice->lists[0];
    json_text_next_item(content);
    open_token(tokenizer, scored->logprobs[0], content);
    text_append_string(content, ",\"top_logprobs\":[");
    for (size_t i = 1; i < scored->count; i++) {
        text_append_string(content, i > 1 ? "," : "");
        open_token(tokenizer, scored->logprobs[i], content);
        text_append_string(content, "}");
    }
    text_append_string(content, "]}");
}

static void write_logprobs(const Choice *choice, Text *json) {
    text_append_string(json, "{");
    json_text_list(json, "content", &choice->lists[0]);
    text_append_string(json, ",\"refusal\":null}");
}

/* The role comes once, since clients join the strings of all deltas. */
static void write_text(const Choice *choice, ChoicePart part, Text *json) {
    bool has_role = part == CHOICE_WHOLE || part == CHOICE_OPENING;
    text_append_string(json, part == CHOICE_WHOLE ? "\"message\":{" : "\"delta\":{");
    text_append_string(json, has_role ? "\"role\":\"assistant\"," : "");
    if (has_role || (part == CHOICE_MORE && !choice->ended)) {
        text_append_string(json, "\"content\":");
        json_text_string(json, slice_of_text(&choice->text));
    }
    text_append_string(json, has_role ? ",\"refusal\":null}" : "}");
}

const Protocol chat_completion_protocol = {
    .id_prefix = "chatcmpl-",
    .response_object = "chat.completion",
    .chunk_object = "chat.completion.chunk",
    .always_opens = true,
    .least_logprob_bytes = sizeof "{'token':'a','logprob':0,'bytes':[97]}",
    .read = read_request,
    .prepare_prompt = prepare_prompt,
    .add_logprobs = add_logprobs,
    .write_text = write_text,
    .write_logprobs = write_logprobs,
};
