/* What a template can take, found by rendering short chats with it. */
#pragma once

#include "models/template/template.h"

typedef struct Traits {
    unsigned roles_with_parts; /* for traits_take_parts() */
    bool knows_developer;      /* it has a rule for that role, and does not just print its name */
    /* A tool call's arguments: */
    bool takes_argument_text; /* may be a string */
    bool needs_argument_text; /* must be one, since an object fails or comes out as Python's */
} Traits;

/* `defaults` are the variables other than the messages. */
Traits traits_probe(const Template *compiled, const Dict *defaults);
/* Whether a message of this role may have a list of parts as its content. */
bool traits_take_parts(const Traits *traits, String role);
