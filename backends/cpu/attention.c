/* Attention over the KV cache. A chunk is some rows of one sequence with all the
 * query heads of one KV head, so keys and values are read once for them all, a page at a time. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "backends/cpu/kv_pages.h"

enum {
    TILE_QUERIES = 64,
    /* Few rows would leave threads idle, so their positions are split too, into so many pieces...
     */
    MAX_PIECES = 256,
    MAX_SPLITS = 32, /* ...and so many for one row */
    MIN_SPLIT_SIZE = 256,
};

/* Consecutive rows of one sequence. */
typedef struct RowBlock {
    int first_row, rows;
    int begin, end; /* the positions that any of them sees, from the start of a page */
    int split_size, splits;
} RowBlock;

typedef struct Attention {
    const AttentionOp *op;
    const Kernels *kernels;
    int heads, group; /* query heads: in all, and for each KV head */
    int block_rows;
    RowBlock *blocks;
    int block_count;
    int splits;           /* the most of any block */
    AttentionTile *tiles; /* one for each worker */
    /* What each split found, if there are several: */
    float *split_sums;        /* [rows, heads, splits, head_size] */
    Softmax *split_softmaxes; /* [rows, heads, splits] */
} Attention;

static Attention take_space(const Cpu *cpu, const AttentionOp *op, Workspace *workspace) {
    int size = op->cache.head_size;
    Attention attention = {.op = op, .kernels = &cpu->kernels};
    attention.heads = (int)(op->queries.columns / size);
    attention.group = attention.heads / op->cache.heads;
    attention.block_rows = MAX(TILE_QUERIES / attention.group, 1);
    attention.blocks = workspace_take(workspace, op->queries.rows * sizeof(RowBlock));
    attention.tiles = workspace_take(workspace, cpu->team.threads * sizeof(AttentionTile));
    size_t queries = MIN(attention.block_rows, op->queries.rows) * attention.group;
    for (int worker = 0; worker < cpu->team.threads; worker++) {
        AttentionTile tile = {.head_size = size};
        tile.queries = workspace_take(workspace, queries * size * sizeof(float));
        tile.sums = workspace_take(workspace, queries * size * sizeof(float));
        tile.softmaxes = workspace_take(workspace, queries * sizeof(Softmax));
        if (attention.tiles) {
            attention.tiles[worker] = tile;
        }
    }
    size_t parts = MIN(op->queries.rows * MAX_SPLITS, MAX_PIECES) * attention.heads;
    attention.split_sums = workspace_take(workspace, parts * size * sizeof(float));
    attention.split_softmaxes = workspace_take(workspace, parts * sizeof(Softmax));
    return attention;
}

size_t attention_workspace_size(const Cpu *cpu, const AttentionOp *op) {
    Workspace workspace = {0};
    take_space(cpu, op, &workspace);
    return workspace.used;
}

static Softmax empty_softmax(const AttentionOp *op, int64_t row) {
    int end = *integer_row(&op->at.positions, row) + 1;
    int begin = op->window > 0 ? MAX(end - op->window, 0) : 0;
    return (Softmax){.begin = begin, .end = end, .maximum = -FLT_MAX};
}

static bool continues_sequence(const KvAddresses *at, int64_t row) {
    return *integer_row(&at->page_starts, row) == *integer_row(&at->page_starts, row - 1);
}

static void list_blocks(Attention *attention) {
    const AttentionOp *op = attention->op;
    int rows = (int)op->queries.rows;
    for (int row = 0; row < rows;) {
        RowBlock block = {.first_row = row++, .rows = 1};
        while (row < rows && block.rows < attention->block_rows &&
               continues_sequence(&op->at, row)) {
            block.rows++;
            row++;
        }
        block.begin = empty_softmax(op, block.first_row).begin / KV_PAGE_TOKENS * KV_PAGE_TOKENS;
        block.end = empty_softmax(op, row - 1).end;
        size_t length = block.end - block.begin;
        size_t size = divide_up(length, MIN(MAX(MAX_PIECES / rows, 1), MAX_SPLITS));
        block.split_size = (int)round_up(size, MIN_SPLIT_SIZE);
        block.splits = (int)divide_up(length, block.split_size);
        attention->splits = MAX(attention->splits, block.splits);
        attention->blocks[attention->block_count++] = block;
    }
}

static void scale_into(float *out, const float *x, float factor, int count) {
    for (int i = 0; i < count; i++) {
        out[i] = x[i] * factor;
    }
}

static void begin_tile(const Attention *attention, const RowBlock *block, int kv_head,
                       const AttentionTile *tile) {
    const AttentionOp *op = attention->op;
    int size = tile->head_size;
    for (int i = 0; i < block->rows; i++) {
        int row = block->first_row + i;
        int first = i * attention->group;
        scale_into(tile->queries + first * size,
                   float_row(&op->queries, row) + kv_head * attention->group * size, op->scale,
                   attention->group * size);
        for (int query = first; query < first + attention->group; query++) {
            tile->softmaxes[query] = empty_softmax(op, row);
        }
    }
    memset(tile->sums, 0, (size_t)tile->count * size * sizeof(float));
}

static void end_tile(const Attention *attention, const RowBlock *block, int kv_head, int split,
                     const AttentionTile *tile) {
    int size = tile->head_size;
    for (int query = 0; query < tile->count; query++) {
        int row = block->first_row + query / attention->group;
        int head = kv_head * attention->group + query % attention->group;
        const float *sums = tile->sums + query * size;
        if (attention->splits == 1) {
            scale_into(float_row(&attention->op->out, row) + head * size, sums,
                       1.0F / tile->softmaxes[query].total, size);
        } else {
            size_t part = ((size_t)row * attention->heads + head) * attention->splits + split;
            memcpy(attention->split_sums + part * size, sums, size * sizeof(float));
            attention->split_softmaxes[part] = tile->softmaxes[query];
        }
    }
}

/* A head's later rows see more, so they go first, and the chunks left at the end are small. A split
 * past its block's end leaves an empty softmax. */
static void attend_chunk(const void *context, int64_t chunk, int worker) {
    const Attention *attention = context;
    const AttentionOp *op = attention->op;
    int split = (int)(chunk % attention->splits);
    chunk /= attention->splits;
    const RowBlock *block =
        &attention->blocks[attention->block_count - 1 - chunk % attention->block_count];
    int kv_head = (int)(chunk / attention->block_count);

    AttentionTile tile = attention->tiles[worker];
    tile.count = block->rows * attention->group;
    begin_tile(attention, block, kv_head, &tile);
    int begin = block->begin + split * block->split_size;
    int end = MIN(begin + block->split_size, block->end);
    for (int position = begin; position < end; position += KV_PAGE_TOKENS) {
        KvPage page = kv_page_at(&op->cache, &op->at, block->first_row, position, kv_head);
        if (position + KV_PAGE_TOKENS < end) {
            KvPage next = kv_page_at(&op->cache, &op->at, block->first_row,
                                     position + KV_PAGE_TOKENS, kv_head);
            page.ahead = (uint8_t *)next.keys - (uint8_t *)page.keys;
        }
        attention->kernels->attend(&tile, &page);
    }
    end_tile(attention, block, kv_head, split, &tile);
}

/* `query` counts the heads of all rows. */
static void merge_splits(const Kernels *kernels, const void *context, int64_t query) {
    const Attention *attention = context;
    int size = attention->op->cache.head_size;
    const Softmax *softmaxes = attention->split_softmaxes + query * attention->splits;
    const float *sums = attention->split_sums + query * attention->splits * size;
    float maximum = -FLT_MAX;
    for (int split = 0; split < attention->splits; split++) {
        maximum = MAX(maximum, softmaxes[split].maximum);
    }
    float merged[MAX_HEAD_SIZE] = {0};
    float total = 0;
    for (int split = 0; split < attention->splits; split++) {
        float fading = expf(softmaxes[split].maximum - maximum);
        total += fading * softmaxes[split].total;
        kernels->add_scaled(merged, sums + split * size, fading, size);
    }
    float *out = float_row(&attention->op->out, query / attention->heads);
    scale_into(out + query % attention->heads * size, merged, 1.0F / total, size);
}

void attention_run(Cpu *cpu, const AttentionOp *op, void *workspace) {
    Attention attention = take_space(cpu, op, &(Workspace){.data = workspace});
    list_blocks(&attention);
    pool_run(cpu->pool, attend_chunk, &attention,
             (int64_t)attention.block_count * op->cache.heads * attention.splits);
    if (attention.splits > 1) {
        for_each_row(cpu, merge_splits, &attention, op->queries.rows * attention.heads,
                     attention.splits * op->cache.head_size);
    }
}
