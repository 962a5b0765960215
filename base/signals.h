/* A new thread inherits its creator's mask, so whatever may start one runs between these two, and
 * signals are left to the embedding program's own threads. */
#pragma once

#include <signal.h>

/* Returns the mask to restore. Faults stay open: blocked, they would bypass a crash handler. */
static inline sigset_t signals_block(void) {
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    return previous;
}

static inline void signals_restore(const sigset_t *previous) {
    pthread_sigmask(SIG_SETMASK, previous, NULL);
}
