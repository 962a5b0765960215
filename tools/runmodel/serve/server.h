/* What the server's threads share. Each connection has a thread of its own, which may block: in a
 * long tokenization, or waiting for the engine, whose thread only ever appends to a buffer. */
#pragma once

#include <stdatomic.h>

#include "tools/runmodel/serve/guards.h"
#include "tools/runmodel/serve/metrics.h"

typedef enum Phase {
    PHASE_LOADING,
    PHASE_READY,
    PHASE_DRAINING,
} Phase;

typedef struct Server {
    const ServeArguments *settings;
    Guards guards;
    Metrics metrics;
    int64_t started_at; /* Unix time */

    _Atomic Phase phase;
    tandem_engine *_Atomic engine; /* set before PHASE_READY */
    atomic_int connections;
    atomic_int calls;         /* admitted, and not yet answered in full */
    atomic_int generations;   /* submitted, and still owed their last event */
    atomic_size_t body_bytes; /* held by all calls, beyond each one's allowance */
    int cancel_bell;          /* rung once, and never cleared, to end every generation */
} Server;

/* On a clock that never steps. */
double seconds_now(void);

/* A bell is a descriptor that polls readable from when it is rung until it is cleared. Ringing is
 * safe in a signal handler. Opening gives -1 if no descriptor is left. */
int bell_open(void);
void bell_ring(int bell);
void bell_clear(int bell);
