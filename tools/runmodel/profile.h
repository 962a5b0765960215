/* The profile of one phase of `runmodel bench`. */
#pragma once

#include <cjson/cJSON.h>

#include "tools/runmodel/io.h"

/* Forgets what the engine has done so far. */
Exit profile_restart(tandem_engine *engine);
/* The library's report since then, with the `seconds` that the caller timed, and the part of them
 * that was outside ops. Release `*profile` with cJSON_Delete(), even after a failure. */
Exit profile_take(tandem_engine *engine, double seconds, cJSON **profile);
/* As a table, the slowest op first, or as a member of the bench's JSON. NULL prints nothing. */
Exit profile_print(const char *phase, const cJSON *profile, bool json);
