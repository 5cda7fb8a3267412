// Device memory of every kind, and pinned memory.
#include "hip.h"

enum { PITCH = 256 };
#define MAX_BYTES (64ull << 30)

// Of device memory, or with node 0 of pinned memory.
static struct allocation { struct allocation *next; char *start; size_t bytes; uint32_t node; bool is_ours; } *allocations;

struct pointer_attributes { int type, device; const void *on_device, *on_host; int is_managed; unsigned flags; };
struct extent { size_t width, height, depth; };
struct pitched { void *address; size_t pitch, width, height; };
struct physical_properties { int type, handle_type, location_type, device; };

static struct allocation **find(const void *address) {
    struct allocation **link = &allocations;
    while (*link && WORD(address) - WORD((*link)->start) >= (*link)->bytes) link = &(*link)->next;
    return link;
}

uint32_t node_of(const void *address) { return *find(address) ? (*find(address))->node : 0; }
bool is_pageable(const void *address) { return !*find(address); }

static int add(void *start, size_t bytes, uint32_t node, bool is_ours) {
    struct allocation *allocation = malloc(sizeof *allocation);
    *allocation = (struct allocation){allocations, start, bytes, node, is_ours};
    return allocations = allocation, 0;
}

static int forget(struct allocation **link) {
    struct allocation *allocation = *link;
    if (!allocation) return fail(INVALID_VALUE);
    *link = allocation->next;
    if (allocation->is_ours) free(allocation->start);
    return free(allocation), 0;
}

// A failure leaves `*address` as it was.
static int take(void **address, size_t bytes, uint32_t node) {
    if (bytes > MAX_BYTES) return fail(OUT_OF_MEMORY);
    return bytes ? add(*address = malloc(bytes), bytes, node, true) : (*address = NULL, 0);
}

static int allocate(void **address, size_t bytes, uint32_t node) {
    return capture_forbids_unsafe_call() ? fail(CAPTURE_UNSUPPORTED) : take(address, bytes, node);
}

static int allocate_on(void *handle, void **address, size_t bytes, uint32_t node) {
    struct stream *stream = stream_of(handle);
    if (!stream) return fail(INVALID_HANDLE);
    if (stream->capture) capture_work(stream, (struct work){.kind = EMPTY});
    return take(address, bytes, node ? node : stream->node);
}

static int wait_and_free(void *address) {
    if (capture_forbids_unsafe_call()) return fail(CAPTURE_UNSUPPORTED);
    if (is_pageable(address)) return address ? fail(INVALID_VALUE) : 0;
    finish_device(node_of(address) ? node_of(address) : current_node());
    wait_for_reports();
    return forget(find(address));
}

THROUGH_TABLE(215, hipMalloc, (void **address, size_t bytes), (address, bytes)) {
    ENTER(hipMalloc, WORD(address), 0, bytes);
    return allocate(address, bytes, current_node());
}

THROUGH_TABLE(222, hipMallocManaged, (void **address, size_t bytes, unsigned flags), (address, bytes, flags)) {
    ENTER(hipMallocManaged, WORD(address), 0, bytes, flags);
    return allocate(address, bytes, current_node());
}

THROUGH_TABLE(224, hipMallocPitch, (void **address, size_t *pitch, size_t width, size_t height),
              (address, pitch, width, height)) {
    ENTER(hipMallocPitch, WORD(address), 0, WORD(pitch), 0, width, height);
    *pitch = (width + PITCH - 1) / PITCH * PITCH;
    return allocate(address, *pitch * height, current_node());
}

THROUGH_TABLE(216, hipMalloc3D, (struct pitched *made, struct extent extent), (made, extent)) {
    ENTER(hipMalloc3D, WORD(made), 0, 0, 0, 0, extent.width, extent.height, extent.depth);
    *made = (struct pitched){NULL, (extent.width + PITCH - 1) / PITCH * PITCH, extent.width, extent.height};
    return allocate(&made->address, made->pitch * extent.height * extent.depth, current_node());
}

// As in HIP, roctracer hears of the inner call too, and a tool in the table does not.
THROUGH_TABLE(229, hipMemAllocPitch, (void **address, size_t *pitch, size_t width, size_t height, unsigned element),
              (address, pitch, width, height, element)) {
    ENTER(hipMemAllocPitch, WORD(address), 0, WORD(pitch), 0, width, height, element);
    pthread_mutex_unlock(&lock);
    int status = own_hipMallocPitch(address, pitch, width, height);
    return pthread_mutex_lock(&lock), status;
}

THROUGH_TABLE(219, hipMallocAsync, (void **address, size_t bytes, void *stream), (address, bytes, stream)) {
    ENTER(hipMallocAsync, WORD(address), 0, bytes, WORD(stream));
    return allocate_on(stream, address, bytes, 0);
}

// A pool's handle is its device's node.
int hipDeviceGetDefaultMemPool(size_t *pool, int ordinal) {
    ENTER(hipDeviceGetDefaultMemPool, WORD(pool), 0, ordinal);
    return (*pool = node_with(ordinal)) ? 0 : fail(INVALID_DEVICE);
}

THROUGH_TABLE(220, hipMallocFromPoolAsync, (void **address, size_t bytes, size_t pool, void *stream),
              (address, bytes, pool, stream)) {
    ENTER(hipMallocFromPoolAsync, WORD(address), 0, bytes, pool, WORD(stream));
    return allocate_on(stream, address, bytes, pool);
}

int hipHostMalloc(void **address, size_t bytes, unsigned flags) {
    ENTER(hipHostMalloc, WORD(address), 0, bytes, flags);
    return allocate(address, bytes, 0);
}

int hipHostRegister(void *address, size_t bytes, unsigned flags) {
    ENTER(hipHostRegister, WORD(address), bytes, flags);
    return add(address, bytes, 0, false);
}

THROUGH_TABLE(199, hipHostUnregister, (void *address), (address)) {
    ENTER(hipHostUnregister, WORD(address));
    return wait_and_free(address);
}

THROUGH_TABLE(90, hipFree, (void *address), (address)) {
    ENTER(hipFree, WORD(address));
    return wait_and_free(address);
}

THROUGH_TABLE(194, hipHostFree, (void *address), (address)) {
    ENTER(hipHostFree, WORD(address));
    return wait_and_free(address);
}

THROUGH_TABLE(92, hipFreeAsync, (void *address, void *handle), (address, handle)) {
    ENTER(hipFreeAsync, WORD(address), WORD(handle));
    struct stream *stream = stream_of(handle);
    if (!stream) return fail(INVALID_HANDLE);
    return stream->capture ? (capture_work(stream, (struct work){.kind = EMPTY}), 0) : forget(find(address));
}

// A handle points to its device's node, and is never freed.
THROUGH_TABLE(230, hipMemCreate, (uint32_t **handle, size_t bytes, const struct physical_properties *properties, uint64_t flags),
              (handle, bytes, properties, flags)) {
    ENTER(hipMemCreate, WORD(handle), 0, bytes, WORD(properties), 0, 0, 0, 0, flags);
    if (!node_with(properties->device)) return fail(INVALID_VALUE);
    *handle = malloc(sizeof **handle);
    return **handle = node_with(properties->device), 0;
}

THROUGH_TABLE(255, hipMemRelease, (uint32_t *handle), (handle)) {
    ENTER(hipMemRelease, WORD(handle));
    return handle ? 0 : fail(INVALID_VALUE);
}

int hipMemAddressReserve(void **address, size_t bytes) {
    ENTER(hipMemAddressReserve, WORD(address), 0, bytes);
    return *address = malloc(bytes), 0;
}

THROUGH_TABLE(238, hipMemMap, (void *address, size_t bytes, size_t offset, uint32_t *handle, uint64_t flags),
              (address, bytes, offset, handle, flags)) {
    ENTER(hipMemMap, WORD(address), bytes, offset, WORD(handle), flags);
    return add(address, bytes, *handle, false);
}

THROUGH_TABLE(258, hipMemUnmap, (void *address, size_t bytes), (address, bytes)) {
    ENTER(hipMemUnmap, WORD(address), bytes);
    return forget(find(address));
}

// It leaves the device's streams alone.
THROUGH_TABLE(60, hipDeviceReset, (void), ()) {
    ENTER(hipDeviceReset, 0);
    finish_device(current_node());
    for (struct allocation **link = &allocations; *link;)
        if ((*link)->node == current_node()) forget(link);
        else link = &(*link)->next;
    return 0;
}

int hipPointerGetAttributes(struct pointer_attributes *attributes, const void *address) {
    enum { UNREGISTERED, HOST, DEVICE, NO_ORDINAL = -2 };
    ENTER(hipPointerGetAttributes, WORD(attributes), 0, 0, 0, 0, WORD(address));
    if (!address) return fail(INVALID_VALUE);
    if (is_pageable(address)) *attributes = (struct pointer_attributes){.type = UNREGISTERED, NO_ORDINAL};
    else if (node_of(address)) *attributes = (struct pointer_attributes){.type = DEVICE, ordinal_of(node_of(address)), address};
    else *attributes = (struct pointer_attributes){.type = HOST, 0, address, address};
    return 0;
}
