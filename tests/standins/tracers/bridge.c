// Named in HSA_TOOLS_LIB, it does the job of rocprofiler-register for a runtime built without it:
// if there is a sign of a profiler, it gives the runtimes' tables of functions to rocprofiler-sdk.
// BRIDGE_HSA_ONLY leaves out HIP's.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef int announce(const char *name, uint64_t version, uint64_t instance, void **tables, uint64_t count);

// HIP exports no way to its table, which is its size in bytes and then some hundreds of addresses in HIP's code.
static bool is_table(const uintptr_t *words, const uintptr_t *end, uintptr_t code_start, uintptr_t code_end) {
    size_t count = words[0] / sizeof *words;
    if (count < 400 || count > 1000 || words + count > end) return false;
    for (size_t i = 1; i < 400; i++)
        if (words[i] < code_start || words[i] >= code_end) return false;
    return true;
}

static int find_hip_table(struct dl_phdr_info *library, size_t size, void *table) {
    if (!strstr(library->dlpi_name, "libamdhip64")) return (void)size, 0;
    uintptr_t code_start = 0, code_end = 0;
    for (const ElfW(Phdr) *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++) {
        uintptr_t start = library->dlpi_addr + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type != PT_LOAD) continue;
        if (segment->p_flags & PF_X) code_start = start, code_end = end;
        if (segment->p_flags & PF_W)
            for (uintptr_t *words = (uintptr_t *)(start & ~7ul); words + 1 < (uintptr_t *)end; words++)
                if (is_table(words, (uintptr_t *)end, code_start, code_end)) return *(void **)table = words, 1;
    }
    return 0;
}

bool OnLoad(void *table) {
    const char *enabled = getenv("ROCPROFILER_REGISTER_ENABLED");
    if (enabled && strchr("0nNfF", *enabled)) return true;
    bool is_forced = getenv("ROCPROFILER_REGISTER_FORCE_LOAD") || getenv("ROCPROFILER_REGISTER_LIBRARY");
    if (!is_forced && !getenv("ROCP_TOOL_LIBRARIES") && !dlsym(RTLD_DEFAULT, "rocprofiler_configure")) return true;
    announce *to_sdk = (announce *)dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table");
    // The real one aborts if it is told to load an SDK that it cannot find.
    if (!to_sdk && is_forced) abort();
    // HIP has filled its table by the time it starts HSA.
    void *hip_table;
    if (to_sdk && !getenv("BRIDGE_HSA_ONLY") && dl_iterate_phdr(find_hip_table, &hip_table)) to_sdk("hip", 60303, 0, &hip_table, 1);
    return !to_sdk || to_sdk("hsa", 11400, 0, &table, 1) == 0;
}
