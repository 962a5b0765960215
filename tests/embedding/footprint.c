/* footprint CONFIG: prints, as lines of JSON, what the process holds at the start, with an engine
 * open, and after each of several loads, whole or cancelled. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include "tests/embedding/host.h"

#ifdef HAVE_EMULATOR
#include "tests/cuda_emu/cuda_emu.h"
#endif

/* The rest of the line that opens with `key`. */
static void print_field(const char *path, const char *key) {
    char line[256] = "";
    FILE *file = fopen(path, "re");
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) == 0) {
            const char *value = line + strlen(key) + strspn(line + strlen(key), " \t");
            printf("\"%.*s\"", (int)strcspn(value, " \n"), value);
            fclose(file);
            return;
        }
    }
    printf("null"); /* the thread has just ended */
    if (file) {
        fclose(file);
    }
}

/* Each entry of a folder of /proc, with one field of its own file. */
static void print_entries(const char *name, const char *folder, const char *file, const char *key) {
    DIR *entries = opendir(folder);
    CHECK(entries);
    printf("\"%s\": {", name);
    const char *separator = "";
    for (struct dirent *entry = readdir(entries); entry; entry = readdir(entries)) {
        if (entry->d_name[0] != '.') {
            char path[512];
            snprintf(path, sizeof path, "%s/%s%s", folder, entry->d_name, file);
            printf("%s\"%s\": ", separator, entry->d_name);
            print_field(path, key);
            separator = ", ";
        }
    }
    printf("}, ");
    closedir(entries);
}

static void print_gpus(void) {
#ifdef HAVE_EMULATOR
    const char *path = getenv("TANDEM_CUDA_MODULE");
    void *module = path && *path ? dlopen(path, RTLD_NOW) : NULL;
    if (module) {
        void (*read_report)(CudaEmuReport *) = dlsym(module, "cuda_emu_report");
        CudaEmuReport now;
        read_report(&now);
        printf("\"gpu_allocations\": %d, \"gpu_objects\": %d, ", (int)now.live_allocations,
               (int)(now.live_streams + now.live_events + now.live_handles) +
                   now.retained_contexts);
    }
#endif
}

static void print_state(const char *when) {
    printf("{");
    print_gpus();
    print_entries("threads", "/proc/self/task", "/status", "SigBlk:");
    print_entries("descriptors", "/proc/self/fdinfo", "", "flags:");
    printf("\"mapped_kib\": ");
    print_field("/proc/self/status", "VmSize:");
    printf(", \"resident_kib\": ");
    print_field("/proc/self/status", "VmRSS:");
    printf(", \"heap\": %zu, \"main\": \"%d\", \"when\": \"%s\"}\n", mallinfo2().uordblks, getpid(),
           when);
}

static bool load_up_to(void *percent, uint64_t bytes_done, uint64_t bytes_total) {
    return bytes_done * 100 < bytes_total * (uint64_t) * (int *)percent;
}

static void load_and_answer(const char *config) {
    tandem_engine *engine = open_engine(config);
    Answer answer;
    tandem_error error;
    CHECK_OK(ask(engine, "hi", 2, &answer, &error));
    print_state("open");
    tandem_engine_close(engine);
    print_state("closed");
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    print_state("start");
    load_and_answer(argv[1]);
    for (int percent = 10; percent < 100; percent += 40) {
        tandem_options options = {.size = sizeof options, .user = &percent, .progress = load_up_to};
        tandem_engine *engine = NULL;
        CHECK(try_to_open(argv[1], &options, &engine, NULL) == TANDEM_ERROR_CANCELLED && !engine);
        print_state("cancelled");
    }
    load_and_answer(argv[1]);
    load_and_answer(argv[1]);
    return 0;
}
