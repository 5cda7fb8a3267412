// Named in HSA_TOOLS_LIB, it does the job of rocprofiler-register for a runtime built without it:
// if there is a sign of a profiler, it gives the runtime's table of functions to rocprofiler-sdk.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef int announce(const char *name, uint64_t version, uint64_t instance, void **tables, uint64_t count);

bool OnLoad(void *table) {
    const char *enabled = getenv("ROCPROFILER_REGISTER_ENABLED");
    if (enabled && strchr("0nNfF", *enabled)) return true;
    bool is_forced = getenv("ROCPROFILER_REGISTER_FORCE_LOAD") || getenv("ROCPROFILER_REGISTER_LIBRARY");
    if (!is_forced && !getenv("ROCP_TOOL_LIBRARIES") && !dlsym(RTLD_DEFAULT, "rocprofiler_configure")) return true;
    announce *to_sdk = (announce *)dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table");
    // The real one aborts if it is told to load an SDK that it cannot find.
    if (!to_sdk && is_forced) abort();
    return !to_sdk || to_sdk("hsa", 11400, 0, &table, 1) == 0;
}
