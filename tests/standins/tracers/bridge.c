// Named in HSA_TOOLS_LIB, it does the job of rocprofiler-register for a runtime built without it:
// it gives the runtime's table of functions to rocprofiler-sdk, real or stand-in, if that is loaded.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>

typedef int announce(const char *name, uint64_t version, uint64_t instance, void **tables, uint64_t count);

bool OnLoad(void *table) {
    announce *to_sdk = (announce *)dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table");
    return !to_sdk || to_sdk("hsa", 11400, 0, &table, 1) == 0;
}
