// The faults that both stand-in tracers can show.
//
// STANDIN_FAIL names a function that returns an error. A kernel's name chooses what happens to its
// record, so one test can mix good and bad ones. STANDIN_SPOIL gives every kernel the fault of that name.
#pragma once
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static inline bool fails(const char *function) {
    const char *chosen = getenv("STANDIN_FAIL");
    return chosen && strcmp(chosen, function) == 0;
}

static inline bool is_named(const char *symbol, const char *name) {
    return strcspn(symbol, ".") == strlen(name) && strncmp(symbol, name, strlen(name)) == 0;
}

// Returns whether the record is still to be delivered.
static inline bool spoil(const char *symbol, uint64_t *id, uint64_t *start, uint64_t *end) {
    if (getenv("STANDIN_SPOIL")) symbol = getenv("STANDIN_SPOIL");
    if (is_named(symbol, "doubled")) *end += *end - *start;
    if (is_named(symbol, "halved")) *end -= (*end - *start) / 2;
    if (is_named(symbol, "late")) *start += 3600000000000, *end += 3600000000000;
    if (is_named(symbol, "crash")) abort();
    if (is_named(symbol, "no_id")) *id = 0;
    if (is_named(symbol, "unknown_id")) *id += 1ull << 40;
    if (is_named(symbol, "no_end")) *start = 100, *end = 0;
    if (is_named(symbol, "no_times")) *start = 0, *end = 0;
    if (is_named(symbol, "backwards")) *start = 200, *end = 150;
    if (is_named(symbol, "instant")) *start = 300, *end = 300;
    return !is_named(symbol, "withheld") && !is_named(symbol, "dropped");
}

// roctracer hands records over on a thread of its own.
static inline void on_another_thread(void *(*job)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, job, argument) != 0) abort();
    pthread_join(thread, NULL);
}
