// Allocations, copies and fills.
#include "hip.h"

// Of device memory, or with node 0 of pinned memory.
static struct allocation { struct allocation *next; char *start; size_t bytes; uint32_t node; } *allocations;

static struct allocation **find(const void *address) {
    struct allocation **link = &allocations;
    while (*link && WORD(address) - WORD((*link)->start) >= (*link)->bytes) link = &(*link)->next;
    return link;
}

uint32_t node_of(const void *address) { return *find(address) ? (*find(address))->node : 0; }
bool is_pageable(const void *address) { return !*find(address); }

static int allocate(void **address, size_t bytes, uint32_t node) {
    if (capture_forbids_unsafe_call()) return fail(CAPTURE_UNSUPPORTED);
    struct allocation *allocation = malloc(sizeof *allocation);
    *allocation = (struct allocation){allocations, *address = malloc(bytes), bytes, node};
    return allocations = allocation, 0;
}

int hipMalloc(void **address, size_t bytes) {
    ENTER(hipMalloc, WORD(address), 0, bytes);
    return allocate(address, bytes, current_node());
}

int hipHostMalloc(void **address, size_t bytes, unsigned flags) {
    ENTER(hipHostMalloc, WORD(address), 0, bytes, flags);
    return allocate(address, bytes, 0);
}

int hipFree(void *address) {
    ENTER(hipFree, WORD(address));
    if (capture_forbids_unsafe_call()) return fail(CAPTURE_UNSUPPORTED);
    if (is_pageable(address)) return address ? fail(INVALID_VALUE) : 0;
    finish_device(node_of(address));
    wait_for_reports();
    struct allocation **link = find(address), *allocation = *link;
    *link = allocation->next;
    return free(allocation->start), free(allocation), 0;
}

// The addresses decide the direction, whatever the caller states.
static int copy(void *to, const void *from, size_t bytes, void *handle, bool blocks) {
    struct stream *stream = stream_of(handle);
    if (!stream) return fail(DESTROYED);
    if (!bytes) return 0;
    if (node_of(to) || node_of(from)) submit(handle, (struct work){COPY, .to = to, .from = from, .bytes = bytes});
    if (!stream->capture && (blocks || is_pageable(to) || is_pageable(from))) finish(stream);
    return 0;
}

THROUGH_TABLE(259, hipMemcpy, (void *to, const void *from, size_t bytes, unsigned route), (to, from, bytes, route)) {
    ENTER(hipMemcpy, WORD(to), WORD(from), bytes, route);
    return capture_forbids_blocking_call() ? fail(CAPTURE_IMPLICIT) : copy(to, from, bytes, NULL, true);
}

THROUGH_TABLE(287, hipMemcpyWithStream, (void *to, const void *from, size_t bytes, unsigned route, void *stream),
              (to, from, bytes, route, stream)) {
    ENTER(hipMemcpyWithStream, WORD(to), WORD(from), bytes, route, WORD(stream));
    return copy(to, from, bytes, stream, true);
}

THROUGH_TABLE(268, hipMemcpyAsync, (void *to, const void *from, size_t bytes, unsigned route, void *stream),
              (to, from, bytes, route, stream)) {
    ENTER(hipMemcpyAsync, WORD(to), WORD(from), bytes, route, WORD(stream));
    return copy(to, from, bytes, stream, false);
}

THROUGH_TABLE(279, hipMemcpyHtoDAsync, (void *to, const void *from, size_t bytes, void *stream), (to, from, bytes, stream)) {
    ENTER(hipMemcpyHtoDAsync, WORD(to), WORD(from), bytes, WORD(stream));
    return copy(to, from, bytes, stream, false);
}

THROUGH_TABLE(293, hipMemsetAsync, (void *to, int value, size_t bytes, void *stream), (to, value, bytes, stream)) {
    ENTER(hipMemsetAsync, WORD(to), (unsigned)value, bytes, WORD(stream));
    if (!bytes) return 0;
    return to ? submit(stream, (struct work){FILL, .to = to, .bytes = bytes}) : fail(INVALID_VALUE);
}
