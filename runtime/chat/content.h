/* Fitting messages, as clients send them, to what a template takes. `variables` hold the messages,
 * already checked. */
#pragma once

#include "base/log.h"
#include "runtime/chat/traits.h"

/* - The developer role becomes system, unless the template knows it.
 * - A part that is not text becomes a note such as "[image omitted]", with a warning. Parts are
 *   joined, a line each, for the roles that the template cannot take them for.
 * - A tool call's arguments, which come as JSON in a string, become an object. */
void content_fit(Sandbox *sandbox, const Dict *variables, const Traits *traits, const Log *log);
/* Gives "" to the messages that have no content. False if there are none. */
bool content_fill_missing(Sandbox *sandbox, const Dict *variables);
