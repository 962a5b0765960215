#include "tools/runmodel/serve/server.h"

#include <sys/eventfd.h>
#include <time.h>

double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int bell_open(void) {
    return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

void bell_ring(int bell) {
    eventfd_write(bell, 1);
}

void bell_clear(int bell) {
    eventfd_t rings;
    eventfd_read(bell, &rings);
}
