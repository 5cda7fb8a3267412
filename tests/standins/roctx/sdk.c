// Stands in for the rocprofiler-sdk that rocprofv3 preloads, as far as ranges need it.
//   -DVERSION=10302   major * 10000 + minor * 100 + patch
#include "sdk.h"

#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

struct sdk stand_in_sdk = {VERSION, 0, 1};

int rocprofiler_get_version(uint32_t *major, uint32_t *minor, uint32_t *patch) {
    return *major = VERSION / 10000, *minor = VERSION / 100 % 100, *patch = VERSION % 100, 0;
}

int rocprofiler_is_initialized(int *status) { return *status = 1, 0; }

int rocprofiler_is_finalized(int *status) { return *status = stand_in_sdk.finalized, 0; }

int rocprofiler_force_configure(void *(*configure)(uint32_t, const char *, uint32_t, void *)) {
    enum { CONFIGURATION_LOCKED = 16 };
    if (VERSION < 10302) return CONFIGURATION_LOCKED;
    uint64_t client[3] = {0};
    // A client that is configured could subscribe to code objects, which breaks rocprofv3.
    if (configure(VERSION, "stand-in", 1, client)) abort();
    stand_in_sdk.clients++;
    return 0;
}

// Blocks for good inside AMD's code.
void stand_in_block(void) {
    for (;;) pause();
}
