// What the stand-ins for rocprofiler-sdk and its roctx library share.
#pragma once
#include <stdatomic.h>

struct sdk {
    unsigned version;     // major * 10000 + minor * 100 + patch
    atomic_int finalized; // 0, then -1 while finalising, then 1
    atomic_int clients;
};
