// Between the stand-in SDK's API (sdk.c) and the back end that it is built with, which watches the
// runtime: sdk_hsa.c for the real HSA runtime, or sdk_hip.c for the stand-in HIP.
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { COPY = 10, DISPATCH = 11 };
enum { HSA_TABLE = 1, HIP_TABLE = 2 };
// An agent's id is this plus its node number. Node 0 is the CPU.
enum { AGENT_BASE = 7000 };

struct record {
    uint64_t size;
    uint32_t kind, operation;
    uint64_t id, external_id, thread, start, end;
    union {
        struct { uint64_t size, agent, queue, kernel, id; uint32_t scratch, lds, workgroup[3], grid[3]; char padding[56]; } dispatch;
        struct { uint64_t to, from, bytes; } copy;
    };
};
_Static_assert(sizeof(struct record) == 184, "a dispatch record");

struct registers { uint32_t scalar, vector, accumulation; };

static inline struct record copy_record(uint64_t to_agent, uint64_t from_agent, uint64_t bytes) {
    uint32_t route = 1 + (to_agent != AGENT_BASE) + 2 * (from_agent != AGENT_BASE);
    return (struct record){.size = VERSION >= 10000 ? 96 : 80, .kind = COPY, .operation = route, .copy = {to_agent, from_agent, bytes}};
}

#pragma GCC visibility push(hidden)

// The back end: starts to watch the runtime whose table of functions this is.
int sdk_attach(void *table);

// The rest is for the back end to call.

// Shows a runtime's table to the client, which may replace entries.
void sdk_offer_table(int kind, void *table);
// Tells the client of an ELF file in memory, just before its symbols.
void sdk_add_code_object(uint64_t id, const void *start, uint64_t bytes);
// `object` is the address by which a dispatch names the kernel.
void sdk_add_symbol(uint64_t code_object, const char *name, uint64_t object, struct registers registers);
// 0 for an unknown kernel.
uint64_t sdk_kernel_id(uint64_t object);
bool sdk_is_traced(int kind);
// Gives the record its ids, as work is queued. The client is asked on the calling thread.
void sdk_begin(struct record *record);
// Takes a begun record, once it has its times.
void sdk_finish(struct record *record);

#pragma GCC visibility pop
