// Copies and fills.
#include "hip.h"

enum { PER_THREAD_STREAM = 2 };

// The addresses decide the direction, whatever the caller states. No copy within a device blocks.
static int copy(void *to, const void *from, size_t bytes, void *handle, bool blocks) {
    struct stream *stream = stream_of(handle);
    if (!stream) return fail(DESTROYED);
    if (!bytes) return 0;
    if (node_of(to) || node_of(from)) submit(handle, (struct work){COPY, .to = to, .from = from, .bytes = bytes});
    blocks &= !node_of(to) || node_of(to) != node_of(from);
    if (!stream->capture && (blocks || is_pageable(to) || is_pageable(from))) finish(stream);
    return 0;
}

THROUGH_TABLE(259, hipMemcpy, (void *to, const void *from, size_t bytes, unsigned route), (to, from, bytes, route)) {
    ENTER(hipMemcpy, WORD(to), WORD(from), bytes, route);
    return capture_forbids_blocking_call() ? fail(CAPTURE_IMPLICIT) : copy(to, from, bytes, NULL, true);
}

THROUGH_TABLE(390, hipMemcpy_spt, (void *to, const void *from, size_t bytes, unsigned route), (to, from, bytes, route)) {
    ENTER(hipMemcpy, WORD(to), WORD(from), bytes, route);
    return capture_forbids_blocking_call() ? fail(CAPTURE_IMPLICIT) : copy(to, from, bytes, (void *)PER_THREAD_STREAM, true);
}

THROUGH_TABLE(272, hipMemcpyDtoH, (void *to, const void *from, size_t bytes), (to, from, bytes)) {
    ENTER(hipMemcpyDtoH, WORD(to), WORD(from), bytes);
    return capture_forbids_blocking_call() ? fail(CAPTURE_IMPLICIT) : copy(to, from, bytes, NULL, true);
}

THROUGH_TABLE(260, hipMemcpy2D, (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height, unsigned route),
              (to, to_pitch, from, from_pitch, width, height, route)) {
    ENTER(hipMemcpy2D, WORD(to), to_pitch, WORD(from), from_pitch, width, height, route);
    return capture_forbids_blocking_call() ? fail(CAPTURE_IMPLICIT) : copy(to, from, width * height, NULL, true);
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
