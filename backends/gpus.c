#include "backends/gpus.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/signals.h"

static const char module_name[] = "libtandem-cuda.so";

static bool driver_is_installed(void) {
    /* It stays loaded: the driver starts threads, and does not survive being unloaded. */
    return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE) != NULL;
}

/* Beside the file that holds this code: libtandem.so, or whatever libtandem.a was linked into. */
static void path_beside_library(char *path, size_t size) {
    Dl_info symbol;
    struct link_map *file = NULL;
    bool is_library =
        dladdr1(module_name, &symbol, (void **)&file, RTLD_DL_LINKMAP) && file->l_name[0];
    /* The loader knows a program only as argv[0], which says nothing if it was found on PATH. */
    char program[PATH_MAX] = "";
    const char *own = is_library ? file->l_name : realpath("/proc/self/exe", program);
    const char *slash = own ? strrchr(own, '/') : NULL;
    snprintf(path, size, "%.*s%s", slash ? (int)(slash + 1 - own) : 0, slash ? own : "",
             module_name);
}

static tandem_status load_module(const char *path, const GpuModule **module, tandem_error *error) {
    /* Never closed, for the CUDA runtime keeps threads and exit handlers. */
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        return FAIL(error, TANDEM_ERROR_DEVICE,
                    "the CUDA module does not load (%s); check that it exists, and that the CUDA "
                    "runtime and cuBLAS that it was built with are on the library path",
                    dlerror());
    }
    *module = dlsym(handle, GPU_MODULE_SYMBOL);
    if (!*module) {
        return FAIL(error, TANDEM_ERROR_DEVICE, "%s is not Tandem's CUDA module", path);
    }
    if (strcmp((*module)->version, TANDEM_VERSION) != 0) {
        return FAIL(error, TANDEM_ERROR_DEVICE,
                    "%s belongs to Tandem %s and this is %s; build them together", path,
                    (*module)->version, TANDEM_VERSION);
    }
    return TANDEM_OK;
}

static tandem_status load_installed_module(const GpuModule **module, tandem_error *error) {
    char path[PATH_MAX];
    path_beside_library(path, sizeof path);
    if (!path_exists(path)) {
        return FAIL(error, TANDEM_ERROR_DEVICE,
                    "an NVIDIA driver is installed, but this build has no CUDA module (%s); "
                    "install the CUDA toolkit, version 12 or 13, and run tools/quickstart again, "
                    "or name the module in TANDEM_CUDA_MODULE",
                    path);
    }
    return load_module(path, module, error);
}

static tandem_status discover(GpuList *list, tandem_error *error) {
    *list = (GpuList){0};
    const GpuModule *module = NULL;
    const char *named = getenv("TANDEM_CUDA_MODULE");
    if (named && *named) {
        if (load_module(named, &module, error) != TANDEM_OK) {
            error_prefix(error, "TANDEM_CUDA_MODULE");
            return TANDEM_ERROR_DEVICE;
        }
    } else if (!driver_is_installed()) {
        error_set(&list->absence, TANDEM_ERROR_DEVICE,
                  "no NVIDIA driver is installed (libcuda.so.1 was not found)");
        return TANDEM_OK;
    } else if (load_installed_module(&module, &list->absence) != TANDEM_OK) {
        list->unreachable = true;
        return TANDEM_OK;
    }
    if (module->discover(list->gpus, &list->count, &list->absence) != TANDEM_OK) {
        list->count = 0;
        list->unreachable = true;
    }
    return TANDEM_OK;
}

tandem_status gpus_discover(GpuList *list, tandem_error *error) {
    sigset_t previous = signals_block(); /* the driver starts threads as it wakes */
    tandem_status status = discover(list, error);
    signals_restore(&previous);
    return status;
}

void gpus_destroy(GpuList *list) {
    for (int i = 0; i < list->count; i++) {
        list->gpus[i]->backend->destroy(list->gpus[i]);
    }
    list->count = 0;
}
