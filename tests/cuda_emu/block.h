/* The threads of the running block, as kernels see them. Each is a fiber. Blocks run one at a time,
 * and each warp as far as it can go, in rounds: every lane runs to its next barrier, warp operation
 * or end, and hands over to the next. A block that polls stays resident while the rest run. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#include "tests/cuda_emu/fiber.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(hidden)

enum {
    EMU_WARP_SIZE = 32,
    EMU_MAX_THREADS = 1024,
    EMU_RESIDENT_BLOCKS = 3,
    EMU_STACK_COUNT = EMU_RESIDENT_BLOCKS * EMU_MAX_THREADS,
    EMU_STACK_STRIDE = 256 * 1024,
};

/* What a thread waits for, and the result that it gets. */
typedef enum EmuWait {
    EMU_EXIT,
    EMU_BARRIER,      /* the number of threads whose value is not zero */
    EMU_WARP_BARRIER, /* none */
    EMU_SHUFFLE,      /* the value of the lane `source` */
    EMU_BALLOT,       /* the lanes whose value is not zero */
    EMU_MATCH,        /* the lanes whose value equals its own */
    EMU_MATRIX,       /* none: see fragments.h */
} EmuWait;

typedef struct EmuThread {
    EmuFiber fiber;
    struct EmuThread *next; /* in this round; the last lane's is the scheduler */
    uint64_t place;         /* mask << 32 | line << 8 | EmuWait: equal for threads that meet */
    const char *file;
    uint64_t value, result;
    unsigned source;
    unsigned rank; /* in the block */
    uint3 index;
} EmuThread;

typedef struct EmuLaunch {
    const void *kernel;
    void (*call)(const void *closure); /* calls the kernel with its arguments */
    const void *closure;
    size_t closure_size;
    uint3 grid, block;
    size_t shared_bytes;
} EmuLaunch;

typedef struct EmuPointer {
    const void *address;
    bool writable; /* by its type */
} EmuPointer;

typedef struct EmuBlock {
    uint3 index;
    EmuLaunch launch;
    const struct EmuCard *card;
    char *stacks; /* of all threads, EMU_STACK_STRIDE apart */
} EmuBlock;

extern EmuBlock emu_block;
extern EmuThread *emu_thread;

/* Queues a kernel. `pointers` are those among its arguments. */
cudaError_t emu_launch(const EmuLaunch *launch, cudaStream_t stream, const EmuPointer *pointers,
                       size_t pointer_count);
/* Runs all the blocks of a kernel. */
void emu_run_grid(const struct EmuCard *card, const EmuLaunch *launch);

/* From a thread: runs all the blocks that have not started, if there is room for one more beside
 * those that are resident. Half of all kernels keep that room for their last blocks. Its own
 * block's shared memory is then as new. */
void emu_give_way(void);

/* Whether the calling host thread is running a kernel; and, within that, one of its threads. */
bool emu_in_kernel(void);
bool emu_in_thread(void);

static inline bool emu_is_stack(const void *address) {
    return emu_block.stacks && (uintptr_t)address - (uintptr_t)emu_block.stacks <
                                   (size_t)EMU_STACK_COUNT * EMU_STACK_STRIDE;
}

/* Stops the running thread until those it waits for have come to the same place. */
__attribute__((always_inline)) static inline uint64_t
emu_wait_inline(EmuWait wait, unsigned mask, uint64_t value, unsigned source, const char *file,
                unsigned line) {
    EmuThread *self = emu_thread;
    self->place = (uint64_t)mask << 32 | line << 8 | wait;
    self->file = file;
    self->value = value;
    self->source = source;
    emu_thread = self->next;
#if defined(EMU_X86_FIBERS) && !defined(EMU_ASAN)
    emu_fiber_jump(&self->fiber, &emu_thread->fiber);
#else
    emu_fiber_switch(&self->fiber, &emu_thread->fiber);
#endif
    return emu_thread->result;
}

/* The same, for kernels whose accesses are checked, which these must not be. */
uint64_t emu_wait(EmuWait wait, unsigned mask, uint64_t value, unsigned source, const char *file,
                  unsigned line);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
