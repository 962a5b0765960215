/* The cores that we may run on, how many threads they are worth, and where those go. */
#pragma once

#include "backends/cpu/cpu.h"
#include "backends/cpu/team.h"

/* A logical CPU. */
typedef struct Place {
    int16_t cpu;
    int16_t node;    /* counting only the nodes of these cores */
    int16_t sibling; /* how many of its core's come before it */
    int16_t turn;    /* how many of its node's first, or later, siblings come before it */
} Place;

typedef struct Cores {
    int physical, logical, nodes; /* within the list, or else the calling thread's affinity mask */
    bool listed;
    bool masked;        /* the mask leaves some out */
    bool bindable;      /* false if hwloc was told to describe another machine */
    size_t cache_bytes; /* a core's share of the second level; a common size if it is unknown */
    char model[128];
    char numbers[256]; /* "0-7,16" */
    /* [logical], in the order in which threads take them: whole cores first, nodes in turn. */
    Place places[MAX_CPUS];
} Cores;

/* `list` may be NULL. */
tandem_status topology_read_cores(const CpuSet *list, Cores *cores, tandem_error *error);

/* `requested` is 0 for no preference, and `quota` is in CPUs. `*reason` is a static string. */
int topology_choose_threads(const Cores *cores, double quota, int requested, const char **reason);

/* Pins each thread to a CPU if the cores were listed, or else binds it to its node if there are
 * several. The caller frees `team->seats`. */
tandem_status topology_seat(const Cores *cores, int threads, NumaMode numa, Team *team,
                            tandem_error *error);
