#include "runtime/chat/content.h"

#include "models/template/value_json.h"

/* ---- Parts ---- */

/* Makes a text part of any other. True if it had no text to keep. */
static bool omit_media(Sandbox *sandbox, Value *part) {
    String type = *dict_get_text(sandbox, part->dict, "type").string;
    if (string_is(type, "text")) {
        return false;
    }
    Value text =
        dict_get_text(sandbox, part->dict, string_is(type, "refusal") ? "refusal" : "text");
    bool omitted = text.kind != VALUE_STRING;
    if (omitted) {
        bool image = string_find(sandbox, type, 0, string_of("image")) != NOT_FOUND;
        text = value_text(sandbox, image ? "[image omitted]" : "[attachment omitted]");
    }
    Dict note = {0};
    dict_set_text(sandbox, &note, "type", value_text(sandbox, "text"));
    dict_set_text(sandbox, &note, "text", text);
    *part = value_dict(sandbox, note);
    return omitted;
}

static Value joined(Sandbox *sandbox, const List *parts) {
    StringBuilder text = {0};
    for (size_t i = 0; i < parts->count; i++) {
        builder_add_text(sandbox, &text, i > 0 ? "\n" : "");
        builder_add(sandbox, &text, *dict_get_text(sandbox, parts->items[i].dict, "text").string);
    }
    return value_built(sandbox, &text);
}

/* Returns how many parts it left out. */
static size_t fit_parts(Sandbox *sandbox, Dict *message, const Traits *traits) {
    Value content = dict_get_text(sandbox, message, "content");
    if (content.kind != VALUE_LIST) {
        return 0;
    }
    size_t omitted = 0;
    for (size_t i = 0; i < content.list->count; i++) {
        omitted += omit_media(sandbox, &content.list->items[i]);
    }
    if (!traits_take_parts(traits, *dict_get_text(sandbox, message, "role").string)) {
        dict_set_text(sandbox, message, "content", joined(sandbox, content.list));
    }
    return omitted;
}

/* ---- Tool calls ---- */

static void read_object(Sandbox *sandbox, void *json) {
    value_as_dict(sandbox, value_from_json(sandbox, *(const Slice *)json, true));
}

/* A failure ends a sandbox's run, so the text is tried in one of its own. */
static bool is_json_object(Sandbox *sandbox, Slice json) {
    Sandbox trial;
    sandbox_init(&trial, json.length);
    tandem_status status = sandbox_run(&trial, read_object, &json, NULL);
    sandbox_free(&trial);
    if (status == TANDEM_ERROR_MEMORY) {
        sandbox->failure = status;
        sandbox_fail(sandbox, "out of host memory");
    }
    return status == TANDEM_OK;
}

/* An object with the keys in their order makes the template write the call as the model did. A
 * call that was cut short is no object, and will be in every later request, so it must not fail. */
static Value fitted_arguments(Sandbox *sandbox, Value text, const Traits *traits) {
    Slice json = {text.string->bytes, text.string->length};
    Dict object = {0};
    if (string_strip(sandbox, *text.string, NULL, SIDE_BOTH).length == 0) {
        return value_dict(sandbox, object);
    }
    if (is_json_object(sandbox, json)) {
        return value_from_json(sandbox, json, true);
    }
    if (traits->takes_argument_text) {
        return text;
    }
    dict_set_text(sandbox, &object, "arguments", text);
    return value_dict(sandbox, object);
}

static void fit_calls(Sandbox *sandbox, const Dict *message, const Traits *traits) {
    Value calls = dict_get_text(sandbox, message, "tool_calls");
    if (calls.kind != VALUE_LIST || traits->needs_argument_text) {
        return;
    }
    for (size_t i = 0; i < calls.list->count; i++) {
        Dict *call = calls.list->items[i].dict;
        Value function = dict_get_text(sandbox, call, "function");
        Dict *holder = function.kind == VALUE_DICT ? function.dict : call;
        Value arguments = dict_get_text(sandbox, holder, "arguments");
        if (arguments.kind == VALUE_STRING) {
            dict_set_text(sandbox, holder, "arguments",
                          fitted_arguments(sandbox, arguments, traits));
        }
    }
}

/* ---- Messages ---- */

void content_fit(Sandbox *sandbox, const Dict *variables, const Traits *traits, const Log *log) {
    const List *messages = dict_get_text(sandbox, variables, "messages").list;
    size_t omitted = 0;
    for (size_t i = 0; i < messages->count; i++) {
        Dict *message = messages->items[i].dict;
        String role = *dict_get_text(sandbox, message, "role").string;
        if (string_is(role, "developer") && !traits->knows_developer) {
            dict_set_text(sandbox, message, "role", value_text(sandbox, "system"));
        }
        omitted += fit_parts(sandbox, message, traits);
        fit_calls(sandbox, message, traits);
    }
    if (omitted > 0) {
        log_write(log, TANDEM_LOG_WARNING,
                  "Tandem reads only text, so the prompt leaves out %zu of the messages' parts",
                  omitted);
    }
}

bool content_fill_missing(Sandbox *sandbox, const Dict *variables) {
    const List *messages = dict_get_text(sandbox, variables, "messages").list;
    bool filled = false;
    for (size_t i = 0; i < messages->count; i++) {
        Dict *message = messages->items[i].dict;
        if (dict_get_text(sandbox, message, "content").kind == VALUE_ABSENT) {
            dict_set_text(sandbox, message, "content", value_text(sandbox, ""));
            filled = true;
        }
    }
    return filled;
}
