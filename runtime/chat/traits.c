#include "runtime/chat/traits.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/arithmetic.h"
#include "runtime/chat/conversation.h"

#define USER "{\"role\": \"user\", \"content\": \"Hello\"}"
#define TOOL_CALL(arguments)                                                                       \
    "{\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"123456789\", "       \
    "\"type\": \"function\", \"function\": {\"name\": \"look\", \"arguments\": " arguments "}}]}"
#define TOOL_RESULT "{\"role\": \"tool\", \"tool_call_id\": \"123456789\", \"content\": \"Done\"}"

/* The shortest chat that has a message of each role. */
static const struct {
    const char *role, *before, *after;
} roles[] = {
    {"system", "", ", " USER},
    {"user", "", ""},
    {"assistant", USER ", ", ", " USER},
    {"tool", USER ", " TOOL_CALL("{}") ", ", ""},
};

typedef struct Probe {
    const Template *compiled;
    const Dict *defaults;
    Sandbox sandbox;
    char body[512];
    bool lists_tools;
    String prompt;
} Probe;

static void render_body(Sandbox *sandbox, void *context) {
    Probe *probe = context;
    Dict variables = {0};
    dict_update(sandbox, &variables, probe->defaults);
    if (probe->lists_tools) {
        dict_set_text(sandbox, &variables, "tools", value_list(sandbox, VALUE_LIST, (List){0}));
    }
    conversation_from_body(sandbox, (Slice){probe->body, strlen(probe->body)}, &variables);
    probe->prompt = template_render(sandbox, probe->compiled, &variables);
}

static bool renders(Probe *probe, bool lists_tools) {
    probe->lists_tools = lists_tools;
    probe->sandbox.line = 0;
    probe->sandbox.steps_left = MIB; /* a template that never ends must not hold up the load */
    return sandbox_run(&probe->sandbox, render_body, probe, NULL) == TANDEM_OK;
}

/* The prompt for a list of messages, or "" if the template fails. */
PRINTF_LIKE(2) static String render(Probe *probe, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(probe->body, sizeof probe->body, format, arguments);
    va_end(arguments);
    /* A template for tool use may fail without a list of tools. */
    return renders(probe, false) || renders(probe, true) ? probe->prompt : string_of("");
}

static bool holds(String prompt, const char *text) {
    return memmem(prompt.bytes, prompt.length, text, strlen(text)) != NULL;
}

/* A template that takes parts writes their text and nothing else of them. Others fail, drop the
 * message, or print the list. */
static bool takes_parts(Probe *probe, size_t role) {
    String prompt = render(probe,
                           "[%s{\"role\": \"%s\", \"tool_call_id\": \"123456789\", \"content\": ["
                           "{\"type\": \"text\", \"text\": \"@first\"}, "
                           "{\"type\": \"text\", \"text\": \"@second\", \"@other\": 0}]}%s]",
                           roles[role].before, roles[role].role, roles[role].after);
    return holds(prompt, "@first") && holds(prompt, "@second") && !holds(prompt, "@other");
}

/* Many templates print whatever role they get, though the model has never seen it. They give the
 * same prompt for a made-up role, but for the letter that sets it apart. */
static bool knows_developer(Probe *probe) {
    static const char chat[] = "[{\"role\": \"%s\", \"content\": \"@first\"}, " USER "]";
    String real = render(probe, chat, "developer");
    String made_up = render(probe, chat, "developex");
    bool alike = real.length == made_up.length;
    for (size_t i = 0; alike && i < real.length; i++) {
        alike = real.bytes[i] == made_up.bytes[i] || (made_up.bytes[i] | 0x20) == 'x';
    }
    return holds(real, "@first") && !alike;
}

static String render_call(Probe *probe, const char *arguments) {
    return render(probe, "[" USER ", " TOOL_CALL("%s") ", " TOOL_RESULT "]", arguments);
}

Traits traits_probe(const Template *compiled, const Dict *defaults) {
    Probe probe = {compiled, defaults};
    sandbox_init(&probe.sandbox, 0);
    Traits traits = {.knows_developer = knows_developer(&probe)};
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        traits.roles_with_parts |= (unsigned)takes_parts(&probe, i) << i;
    }
    String from_object = render_call(&probe, "{\"@key\": 1}");
    traits.takes_argument_text = holds(render_call(&probe, "\"{\\\"@key\\\": 1}\""), "@key");
    traits.needs_argument_text = traits.takes_argument_text &&
                                 (!holds(from_object, "@key") || holds(from_object, "{'@key': 1}"));
    sandbox_free(&probe.sandbox);
    return traits;
}

bool traits_take_parts(const Traits *traits, String role) {
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (string_is(role, roles[i].role)) {
            return traits->roles_with_parts & (1U << i);
        }
    }
    return false;
}
