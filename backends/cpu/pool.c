/* A region's chunks are dealt out in equal shares, so that each worker streams through memory of
 * its own. A worker that has finished its share helps with the others, a chunk at a time, those on
 * its own node first. */
#include "backends/cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/plain_locale.h"
#include "base/signals.h"

enum {
    CACHE_LINE_PAIR = 128, /* lines are fetched in pairs */
    PAUSES_PER_CLOCK_READ = 64,
};

/* Waits within a pass are mostly shorter than the first limit. Up to the second, which covers the
 * gap between two tokens, a waiter offers its core to others. Then it sleeps. */
static const double SPIN_SECONDS = 50e-6;
static const double YIELD_SECONDS = 1e-3;

/* A number that threads can wait on. */
typedef struct Signal {
    alignas(CACHE_LINE_PAIR) _Atomic uint64_t value;
    atomic_int sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} Signal;

typedef struct Worker {
    /* The share is the `unclaimed` chunks before `end`. Whoever lowers it from a positive value
     * holds a chunk, so the region cannot end, and its fields cannot change, until it reports. */
    alignas(CACHE_LINE_PAIR) _Atomic int64_t unclaimed;
    int64_t end;
    atomic_bool summoned; /* to a chunk that no other may take */
    Pool *pool;
    pthread_t thread;
} Worker;

struct Pool {
    Signal opened, closed; /* counts of regions */
    alignas(CACHE_LINE_PAIR) _Atomic int64_t unfinished;
    alignas(CACHE_LINE_PAIR) PoolTask *task;
    const void *context;
    atomic_bool stopping;
    Team team;
    int started;
    bool caller_seated;
    CpuSet caller_affinity; /* as it was before that */
    Worker workers[];
};

static void pause_briefly(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void signal_raise(Signal *signal) {
    signal->value++;
    if (signal->sleepers > 0) {
        pthread_mutex_lock(&signal->mutex);
        pthread_mutex_unlock(&signal->mutex);
        pthread_cond_broadcast(&signal->changed);
    }
}

static bool changes_soon(Signal *signal, uint64_t seen) {
    double start = clock_seconds();
    for (;;) {
        for (int i = 0; i < PAUSES_PER_CLOCK_READ; i++) {
            if (signal->value != seen) {
                return true;
            }
            pause_briefly();
        }
        double waited = clock_seconds() - start;
        if (waited > YIELD_SECONDS) {
            return false;
        }
        if (waited > SPIN_SECONDS) {
            sched_yield();
        }
    }
}

static void signal_await_change(Signal *signal, uint64_t seen) {
    if (signal->value != seen || changes_soon(signal, seen)) {
        return;
    }
    pthread_mutex_lock(&signal->mutex);
    signal->sleepers++;
    while (signal->value == seen) {
        pthread_cond_wait(&signal->changed, &signal->mutex);
    }
    signal->sleepers--;
    pthread_mutex_unlock(&signal->mutex);
}

/* Goes round the workers from `first` to before `end`, starting at this one. Returns how many
 * chunks it ran. */
static int64_t take_shares(Pool *pool, int worker, int first, int end) {
    int64_t done = 0;
    for (int i = worker; i < worker + end - first; i++) {
        Worker *owner = &pool->workers[i < end ? i : i - end + first];
        while (owner->unclaimed > 0) {
            int64_t left = owner->unclaimed--;
            if (left > 0) {
                pool->task(pool->context, owner->end - left, worker);
                done++;
            }
        }
    }
    return done;
}

static void take_chunks(Pool *pool, int worker) {
    const Team *team = &pool->team;
    const int *neighbours = &team->first_worker[team_node_of(team, worker)];
    int64_t done = take_shares(pool, worker, neighbours[0], neighbours[1]);
    if (team->nodes > 1) {
        done += take_shares(pool, worker, 0, team->threads);
    }
    if (pool->workers[worker].summoned) {
        pool->workers[worker].summoned = false;
        pool->task(pool->context, worker, worker);
        done++;
    }
    if (done > 0 && atomic_fetch_sub(&pool->unfinished, done) == done) {
        signal_raise(&pool->closed);
    }
}

static void *serve(void *argument) {
    Worker *worker = argument;
    Pool *pool = worker->pool;
    for (;;) {
        uint64_t seen = pool->opened.value;
        if (pool->stopping) {
            return NULL;
        }
        take_chunks(pool, (int)(worker - pool->workers));
        signal_await_change(&pool->opened, seen);
    }
}

/* Returns what finish_region needs. Chunks may run as soon as they are dealt. */
static uint64_t begin_region(Pool *pool, PoolTask *task, const void *context, int64_t chunks) {
    pool->task = task;
    pool->context = context;
    pool->unfinished = chunks;
    return pool->closed.value;
}

static void finish_region(Pool *pool, uint64_t closed) {
    signal_raise(&pool->opened);
    take_chunks(pool, 0);
    signal_await_change(&pool->closed, closed);
}

static void deal(Worker *workers, int count, int64_t first, int64_t chunks) {
    for (int i = 0; i < count; i++) {
        int64_t share = chunks / count + (i < chunks % count);
        first += share;
        workers[i].end = first;
        atomic_store_explicit(&workers[i].unclaimed, share, memory_order_release);
    }
}

void pool_run(Pool *pool, PoolTask *task, const void *context, int64_t chunks) {
    if (chunks <= 1 || pool->team.threads == 1) {
        for (int64_t chunk = 0; chunk < chunks; chunk++) {
            task(context, chunk, 0);
        }
        return;
    }
    uint64_t closed = begin_region(pool, task, context, chunks);
    deal(pool->workers, pool->team.threads, 0, chunks);
    finish_region(pool, closed);
}

void pool_run_by_node(Pool *pool, PoolTask *task, const void *context, const int64_t *starts) {
    const Team *team = &pool->team;
    if (team->nodes == 1 || starts[team->nodes] <= 1) {
        pool_run(pool, task, context, starts[team->nodes]);
        return;
    }
    uint64_t closed = begin_region(pool, task, context, starts[team->nodes]);
    for (int node = 0; node < team->nodes; node++) {
        const int *first = &team->first_worker[node];
        deal(pool->workers + first[0], first[1] - first[0], starts[node],
             starts[node + 1] - starts[node]);
    }
    finish_region(pool, closed);
}

void pool_run_on_each(Pool *pool, PoolTask *task, const void *context) {
    uint64_t closed = begin_region(pool, task, context, pool->team.threads);
    for (int i = 0; i < pool->team.threads; i++) {
        pool->workers[i].summoned = true;
    }
    finish_region(pool, closed);
}

/* Returns an errno value. */
static int set_affinity(pthread_t thread, const CpuSet *cpus) {
    return pthread_setaffinity_np(thread, sizeof *cpus, (const cpu_set_t *)cpus);
}

/* If the seat has since been taken from the process, the caller works where it is. */
void pool_enter(Pool *pool) {
    CpuSet *found = &pool->caller_affinity;
    pool->caller_seated = pool->team.seats &&
                          sched_getaffinity(0, sizeof *found, (cpu_set_t *)found) == 0 &&
                          set_affinity(pthread_self(), &pool->team.seats[0]) == 0;
}

void pool_leave(Pool *pool) {
    if (pool->caller_seated) {
        set_affinity(pthread_self(), &pool->caller_affinity);
    }
}

/* Returns an errno value. */
static int start_workers(Pool *pool) {
    sigset_t previous = signals_block();
    int failure = 0;
    while (!failure && pool->started < pool->team.threads) {
        Worker *worker = &pool->workers[pool->started];
        worker->pool = pool;
        failure = pthread_create(&worker->thread, NULL, serve, worker);
        if (!failure) {
            pthread_setname_np(worker->thread, "tandem-cpu");
            const CpuSet *seats = pool->team.seats;
            failure = seats ? set_affinity(worker->thread, &seats[pool->started]) : 0;
            pool->started++;
        }
    }
    signals_restore(&previous);
    return failure;
}

tandem_status pool_create(const Team *team, Pool **pool, tandem_error *error) {
    *pool = NULL;
    size_t size = sizeof(Pool) + (size_t)team->threads * sizeof(Worker);
    Pool *created = aligned_alloc(alignof(Pool), size);
    if (!created) {
        return FAIL_MEMORY(error);
    }
    memset(created, 0, size);
    created->opened = created->closed =
        (Signal){.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    created->team = *team;
    created->started = 1;
    int failure = start_workers(created);
    if (failure) {
        pool_destroy(created);
        return FAIL(error, TANDEM_ERROR_MEMORY, "cpu: cannot start %d threads: %s; ask for fewer",
                    team->threads, plain_strerror(failure));
    }
    *pool = created;
    return TANDEM_OK;
}

static void signal_destroy(Signal *signal) {
    pthread_mutex_destroy(&signal->mutex);
    pthread_cond_destroy(&signal->changed);
}

void pool_destroy(Pool *pool) {
    if (!pool) {
        return;
    }
    pool->stopping = true;
    signal_raise(&pool->opened);
    for (int i = 1; i < pool->started; i++) {
        pthread_join(pool->workers[i].thread, NULL);
    }
    signal_destroy(&pool->opened);
    signal_destroy(&pool->closed);
    free(pool);
}
