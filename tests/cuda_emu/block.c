#include "tests/cuda_emu/block.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/arithmetic.h"
#include "tests/cuda_emu/call_log.h"
#include "tests/cuda_emu/calls.h"
#include "tests/cuda_emu/cards.h"
#include "tests/cuda_emu/fault.h"
#include "tests/cuda_emu/fragments.h"
#include "tests/cuda_emu/loads.h"
#include "tests/cuda_emu/shared_memory.h"

enum {
    STACK_GUARD = 64 * 1024,
    STACK_STAGGER = 320, /* spreads the tops of the stacks over the cache's sets */
    PLACE_TEXT = 160,
};

#define FOR_EACH_LANE(lane, lanes)                                                                 \
    for (uint32_t rest = (lanes), lane; rest && ((lane) = __builtin_ctz(rest), 1); rest &= rest - 1)

EmuBlock emu_block;
EmuThread *emu_thread;

/* Room for a block. */
typedef struct Seat {
    EmuThread threads[EMU_MAX_THREADS];
    unsigned fiber_count;
} Seat;

typedef struct Grid {
    uint64_t blocks, started;
    uint64_t order; /* random bits */
    unsigned block_size;
    bool spoiled;
    int resident;    /* blocks, of which the last is running */
    bool giving_way; /* that one is about to */
} Grid;

static Seat seats[EMU_RESIDENT_BLOCKS];
static Grid grid;
static EmuThread scheduler;
static EMU_THREAD_LOCAL bool in_kernel;

bool emu_in_kernel(void) {
    return in_kernel;
}

bool emu_in_thread(void) {
    return in_kernel && emu_thread != &scheduler;
}

uint64_t emu_wait(EmuWait wait, unsigned mask, uint64_t value, unsigned source, const char *file,
                  unsigned line) {
    return emu_wait_inline(wait, mask, value, source, file, line);
}

static void thread_main(void) {
    emu_fiber_entered();
    for (;;) {
        emu_block.launch.call(emu_block.launch.closure);
        emu_wait_inline(EMU_EXIT, 0, 0, 0, NULL, 0);
    }
}

static EmuThread *prepare_threads(Seat *seat) {
    if (!emu_block.stacks) {
        emu_block.stacks = emu_map((size_t)EMU_STACK_COUNT * EMU_STACK_STRIDE, PROT_NONE);
    }
    for (unsigned i = seat->fiber_count; i < grid.block_size; i = ++seat->fiber_count) {
        size_t index = (size_t)(seat - seats) * EMU_MAX_THREADS + i;
        char *stack = emu_block.stacks + index * EMU_STACK_STRIDE + STACK_GUARD;
        size_t size = EMU_STACK_STRIDE - STACK_GUARD;
        emu_protect(stack, size, PROT_READ | PROT_WRITE);
        emu_fiber_create(&seat->threads[i].fiber, stack, size - i % 64 * STACK_STAGGER,
                         thread_main);
        seat->threads[i].rank = i;
    }
    uint3 shape = emu_block.launch.block;
    for (unsigned i = 0; i < grid.block_size; i++) {
        seat->threads[i].index = (uint3){i % shape.x, i / shape.x % shape.y, i / shape.x / shape.y};
    }
    return seat->threads;
}

static EmuWait wait_of(const EmuThread *thread) {
    return (EmuWait)(thread->place & 0xff);
}

static uint32_t mask_of(const EmuThread *thread) {
    return thread->place >> 32;
}

static const char *describe_place(const EmuThread *thread, char text[PLACE_TEXT]) {
    static const char *const names[] = {
        [EMU_BARRIER] = "__syncthreads", [EMU_WARP_BARRIER] = "__syncwarp",
        [EMU_SHUFFLE] = "a shuffle",     [EMU_BALLOT] = "a vote",
        [EMU_MATCH] = "a match",         [EMU_MATRIX] = "a tensor-core instruction",
    };
    if (wait_of(thread) == EMU_EXIT) {
        snprintf(text, PLACE_TEXT, "thread %u has returned", thread->rank);
    } else {
        snprintf(text, PLACE_TEXT, "thread %u is at %s (%s:%u, mask %#x)", thread->rank,
                 names[wait_of(thread)], basename(thread->file), (uint32_t)thread->place >> 8,
                 mask_of(thread));
    }
    return text;
}

__attribute__((noreturn)) static void diverged(const EmuThread *one, const EmuThread *other) {
    char first[PLACE_TEXT];
    char second[PLACE_TEXT];
    emu_fault("divergence: %s, but %s", describe_place(one, first), describe_place(other, second));
}

__attribute__((noreturn)) static void outside_mask(const EmuThread *thread, unsigned lane) {
    char place[PLACE_TEXT];
    emu_fault("divergence: %s, and needs lane %u, which takes no part",
              describe_place(thread, place), lane);
}

static uint32_t lanes_with_value(const EmuThread *warp, uint32_t group, uint64_t value) {
    uint32_t lanes = 0;
    FOR_EACH_LANE(lane, group) {
        lanes |= (uint32_t)(warp[lane].value == value) << lane;
    }
    return lanes;
}

/* Gives the lanes of `group`, which have met, their results. */
static void complete(EmuThread *warp, uint32_t group, EmuWait wait) {
    if (wait == EMU_SHUFFLE) {
        FOR_EACH_LANE(lane, group) {
            if (!(group >> warp[lane].source & 1)) {
                outside_mask(&warp[lane], warp[lane].source);
            }
            warp[lane].result = warp[warp[lane].source].value;
        }
    } else if (wait == EMU_MATRIX) {
        if (~group) {
            outside_mask(&warp[__builtin_ctz(group)], __builtin_ctz(~group));
        }
        emu_run_matrix_instruction(warp);
    } else if (wait == EMU_WARP_BARRIER) {
        emu_shared_order_lanes(warp->rank / EMU_WARP_SIZE, group);
    } else {
        uint32_t ballot = group & ~lanes_with_value(warp, group, 0);
        FOR_EACH_LANE(lane, group) {
            warp[lane].result =
                wait == EMU_BALLOT ? ballot : lanes_with_value(warp, group, warp[lane].value);
        }
    }
}

static uint32_t lanes_at(const EmuThread *warp, uint32_t among, uint64_t place) {
    uint32_t lanes = among;
    FOR_EACH_LANE(lane, among) {
        if (__builtin_expect(warp[lane].place != place, 0)) {
            lanes ^= 1U << lane;
        }
    }
    return lanes;
}

/* Completes every warp operation that all its live lanes have come to, and returns those lanes.
 * None are returned when the warp has ended or is at a barrier. */
static uint32_t settle_warp(EmuThread *warp, uint32_t present) {
    uint32_t ready = 0;
    const EmuThread *stuck = NULL;
    uint32_t awaited = 0;
    for (uint32_t left = present; left;) {
        const EmuThread *first = &warp[__builtin_ctz(left)];
        uint32_t group = lanes_at(warp, left, first->place);
        left &= ~group;
        if (wait_of(first) <= EMU_BARRIER) {
            continue;
        }
        if (group & ~mask_of(first)) {
            unsigned lane = __builtin_ctz(group & ~mask_of(first));
            outside_mask(&warp[lane], lane);
        }
        uint32_t absent = mask_of(first) & present & ~group;
        absent &= ~lanes_at(warp, absent, EMU_EXIT);
        if (absent) {
            stuck = first;
            awaited = absent;
        } else {
            complete(warp, group, wait_of(first));
            ready |= group;
        }
    }
    if (stuck && !ready) {
        diverged(stuck, &warp[__builtin_ctz(awaited)]);
    }
    return ready;
}

/* Links the lanes of a round, and returns the first. */
static EmuThread *chain(EmuThread *warp, uint32_t lanes, bool descending) {
    EmuThread *first = &scheduler;
    while (lanes) {
        unsigned lane = descending ? __builtin_ctz(lanes) : 31 - __builtin_clz(lanes);
        lanes ^= 1U << lane;
        warp[lane].next = first;
        first = &warp[lane];
    }
    return first;
}

void emu_give_way(void) {
    uint64_t left = grid.blocks - grid.started;
    uint64_t free_seats = EMU_RESIDENT_BLOCKS - grid.resident;
    bool kept_for_the_last = grid.order & 4 && left > free_seats;
    if (left > 0 && free_seats > 0 && !kept_for_the_last) {
        grid.giving_way = true;
        emu_wait(EMU_WARP_BARRIER, 1U << emu_thread->rank % EMU_WARP_SIZE, 0, 0, __FILE__,
                 __LINE__);
    }
}

static void run_blocks(void);

static void give_way(void) {
    uint3 index = emu_block.index;
    grid.giving_way = false;
    emu_count_loads();
    run_blocks();
    emu_block.index = index;
    emu_shared_begin_block();
}

static void run_warp(EmuThread *warp, unsigned lane_count, bool descending) {
    uint32_t present = UINT32_MAX >> (EMU_WARP_SIZE - lane_count);
    uint32_t chained = 0;
    for (uint32_t ready = present; ready; ready = settle_warp(warp, present)) {
        if (ready != chained) {
            scheduler.next = chain(warp, ready, descending);
            chained = ready;
        }
        emu_wait_inline(EMU_EXIT, 0, 0, 0, NULL, 0);
        if (grid.giving_way) {
            give_way();
            chained = 0;
        }
    }
}

/* Once every warp has stopped: returns false if all have ended, and otherwise opens the barrier. */
static bool pass_barrier(EmuThread *threads, unsigned count) {
    uint64_t votes = 0;
    for (unsigned i = 0; i < count; i++) {
        if (threads[i].place != threads[0].place) {
            diverged(&threads[0], &threads[i]);
        }
        votes += threads[i].value != 0;
    }
    if (wait_of(&threads[0]) == EMU_EXIT) {
        return false;
    }
    for (unsigned i = 0; i < count; i++) {
        threads[i].result = votes;
    }
    emu_shared_order_block();
    return true;
}

static void run_block(EmuThread *threads, unsigned count, bool descending) {
    unsigned warps = divide_up(count, EMU_WARP_SIZE);
    emu_shared_begin_block();
    do {
        for (unsigned i = 0; i < warps; i++) {
            unsigned first = (descending ? warps - 1 - i : i) * EMU_WARP_SIZE;
            run_warp(&threads[first], MIN(count - first, (unsigned)EMU_WARP_SIZE), descending);
        }
    } while (pass_barrier(threads, count));
}

/* All that have not started, in the next free seat. */
static void run_blocks(void) {
    EmuThread *threads = prepare_threads(&seats[grid.resident++]);
    uint3 shape = emu_block.launch.grid;
    while (grid.started < grid.blocks) {
        uint64_t turn = grid.started++;
        uint64_t block = grid.order & 2 ? grid.blocks - 1 - turn : turn;
        emu_block.index =
            (uint3){block % shape.x, block / shape.x % shape.y, block / shape.x / shape.y};
        if (block > 0 || !grid.spoiled) {
            run_block(threads, grid.block_size, (grid.order + turn) & 1);
        }
        emu_count_loads();
    }
    grid.resident--;
}

void emu_run_grid(const EmuCard *card, const EmuLaunch *launch) {
    /* A thread that overruns its stack leaves the signal handler none to run on. */
    static char signal_stack[256 * 1024];
    stack_t earlier;
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, &earlier);

    grid = (Grid){
        .blocks = (uint64_t)launch->grid.x * launch->grid.y * launch->grid.z,
        .order = random_bits(&emu.random),
        .block_size = launch->block.x * launch->block.y * launch->block.z,
        .spoiled = emu.spoiled && strstr(emu_kernel_name(launch->kernel), emu.spoiled),
    };
    emu_block.launch = *launch;
    emu_block.card = card;
    emu_thread = &scheduler;
    in_kernel = true;
    emu_shared_begin_kernel(launch->shared_bytes);
    run_blocks();
    in_kernel = false;
    sigaltstack(&earlier, NULL);
}
