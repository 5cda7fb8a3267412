// What the stand-in HIP needs of the stand-in HSA runtime.
#pragma once
#include "tool.h"

enum { MAX_GPUS = 16 };

extern struct tool standin_tool;

int hsa_init(void);
int hsa_amd_signal_async_handler(uint64_t signal, int condition, int64_t value, _Bool (*handler)(int64_t, void *), void *data);
// Gives a runtime's table to rocprofiler-sdk, if this build plays rocprofiler-register too.
void standin_register(const char *runtime, void *table);
// Writes the node numbers of the GPUs that a list such as "2,0" leaves visible, and returns their count.
// A null list leaves all that the HSA runtime has.
unsigned standin_visible_gpus(const char *list, uint32_t nodes[MAX_GPUS]);
