// How the stand-in rocprofiler-sdk watches the stand-in HIP, which has no HSA queues to intercept.
// The stand-in HSA runtime offers this to tools in place of its table of functions.
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct tool_work {
    bool is_kernel;
    // The driver's node numbers; 0 is the CPU. A kernel runs on `to_node`.
    uint32_t from_node, to_node;
    uint64_t bytes;
    uint64_t queue, kernel;
    uint32_t grid[3], workgroup[3], lds_bytes;
};

struct tool {
    void (*kernel_loaded)(uint64_t module, const char *symbol, uint64_t kernel);
    // On the launching thread. Returns what `finished` is to get, or null if the work is not traced.
    void *(*queued)(const struct tool_work *work);
    void (*finished)(void *queued, uint64_t start_ns, uint64_t end_ns);
};
