/* Writes GGUF models with seeded random weights, in the shapes of real ones, for benchmarks and for
 * tests on machines that can download nothing. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "tests/gpu_check/shapes/contents.h"

static bool write_tensor(const Shape *shape, const MadeTensor *tensor, Random *random, FILE *file) {
    static const char zeros[GGUF_ALIGNMENT] = {0};
    float *data = calloc(tensor->sizes[0], sizeof *data);
    if (!data) {
        return false;
    }
    int rows = MAX(tensor->sizes[1], 1);
    size_t count = (size_t)rows * MAX(tensor->sizes[2], 1);
    size_t row_bytes = type_bytes(tensor->type, tensor->sizes[0]);
    for (size_t i = 0; i < count && !ferror(file); i++) {
        fill_row(random, shape, tensor, (int)(i % rows), data);
        fwrite(data, 1, row_bytes, file);
    }
    fwrite(zeros, 1, round_up(count * row_bytes, GGUF_ALIGNMENT) - count * row_bytes, file);
    free(data);
    return true;
}

/* Leaves a hole in the file, which takes no room on disk. */
static bool skip_tensor(const MadeTensor *tensor, FILE *file) {
    size_t rows = (size_t)MAX(tensor->sizes[1], 1) * MAX(tensor->sizes[2], 1);
    size_t bytes = round_up(rows * type_bytes(tensor->type, tensor->sizes[0]), GGUF_ALIGNMENT);
    return fseeko(file, (off_t)bytes, SEEK_CUR) == 0 && ftruncate(fileno(file), ftello(file)) == 0;
}

/* On failure, errno says why. */
static bool write_model(MadeModel *model, Random *random, bool sparse, const char *path) {
    static char buffer[MIB];
    FILE *file = fopen(path, "wb");
    if (!file) {
        return false;
    }
    setvbuf(file, buffer, _IOFBF, sizeof buffer);
    made_model_describe(model);
    Text header = gguf_finish(&model->writer);
    fwrite(text_string(&header), 1, header.length, file);
    bool written = !header.failed;
    for (int i = 0; i < model->count && written; i++) {
        /* A plan reads the values of RoPE's divisors, and of nothing else. */
        if (sparse && model->tensors[i].content != CONTENT_ROPE_DIVISORS) {
            written = skip_tensor(&model->tensors[i], file);
        } else {
            written = write_tensor(model->shape, &model->tensors[i], random, file);
        }
    }
    written = written && !ferror(file);
    text_free(&header);
    return fclose(file) == 0 && written;
}

static int usage(void) {
    fputs("usage: make-model [--sparse] SHAPE[,SIZE=N...] FORMAT FILE [SEED]\n  shapes: ", stderr);
    for (size_t i = 0; i < shape_count; i++) {
        fprintf(stderr, " %s", shapes[i].name);
    }
    fputs("\n  sizes:  ", stderr);
    for (size_t i = 0; i < shape_size_count; i++) {
        fprintf(stderr, " %s", shape_sizes[i].name);
    }
    fputs("\n  formats:", stderr);
    for (size_t i = 0; i < format_count; i++) {
        fprintf(stderr, " %s", formats[i].name);
    }
    fputs("\n", stderr);
    return 2;
}

int main(int count, char **arguments) {
    bool sparse = count > 1 && strcmp(arguments[1], "--sparse") == 0;
    count -= sparse;
    arguments += sparse;
    if (count != 4 && count != 5) {
        return usage();
    }
    char *rest = "";
    Random random = {count == 5 ? strtoull(arguments[4], &rest, 10) : 1};
    Shape shape;
    MadeModel model = {shape_parse(arguments[1], &shape) ? &shape : NULL};
    for (size_t i = 0; i < format_count; i++) {
        model.format = strcasecmp(arguments[2], formats[i].name) == 0 ? &formats[i] : model.format;
    }
    if (!model.shape || !model.format || *rest) {
        return usage();
    }
    if (!write_model(&model, &random, sparse, arguments[3])) {
        fprintf(stderr, "make-model: cannot write %s: %s\n", arguments[3], strerror(errno));
        return 1;
    }
    return 0;
}
