// The stand-in SDK's back end for the stand-in HIP.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../hip/tool.h"
#include "sdk.h"

static void kernel_loaded(uint64_t module, const char *symbol, uint64_t kernel) {
    char *descriptor;
    if (asprintf(&descriptor, "%s.kd", symbol) < 0) abort();
    // What a kernel that does nothing is given on gfx90a.
    sdk_add_symbol(module, descriptor, kernel, (struct registers){16, 4, 4});
    free(descriptor);
}

static void *queued(const struct tool_work *work) {
    if (!sdk_is_traced(work->is_kernel ? DISPATCH : COPY)) return NULL;
    struct record *record = malloc(sizeof *record);
    if (work->is_kernel) {
        *record = (struct record){.size = sizeof *record, .kind = DISPATCH, .operation = 2, .dispatch = {
            72, AGENT_BASE + work->to_node, work->queue, sdk_kernel_id(work->kernel), .lds = work->lds_bytes}};
        memcpy(record->dispatch.workgroup, work->workgroup, sizeof work->workgroup);
        memcpy(record->dispatch.grid, work->grid, sizeof work->grid);
    } else {
        *record = copy_record(AGENT_BASE + work->to_node, AGENT_BASE + work->from_node, work->bytes);
    }
    sdk_begin(record);
    return record;
}

static void finished(void *begun, uint64_t start_ns, uint64_t end_ns) {
    struct record *record = begun;
    record->start = start_ns, record->end = end_ns;
    sdk_finish(record);
    free(record);
}

int sdk_attach(void *table) {
    *(struct tool *)table = (struct tool){kernel_loaded, queued, finished};
    return sdk_offer_table(HSA_TABLE, NULL), 0;
}
