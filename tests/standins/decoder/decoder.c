// A stand-in for librocprof-trace-decoder. After the 8-byte header its "trace" is a script:
//
//   gfxip N | info N | frequency HZ | realtime TIME TICKS | other TIME CYCLES WGP CATEGORY SIZE
//   occupancy ID ADDRESS TIME CU SIMD SLOT START | perf TIME A B C D CU BANK
//   shaderdata TIME VALUE CU SIMD SLOT FLAGS | raw TYPE COUNT | status N
//   state TYPE CYCLES | inst CATEGORY TIME DURATION STALL | repeat N    (gathered for the next wave)
//   wave ID ADDRESS BEGIN END CU SIMD SLOT CONTEXTS
//
// It keeps the real library's quirks, and aborts where that one would hang or corrupt memory.
// -DVERSION_0_2 gives the interface of that version, and -DWITH_DUMP adds dump_data.

#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { uint64_t address, id; } Pc;
typedef struct { int64_t time; uint16_t counts[4]; uint8_t cu, bank; } Perf;
typedef struct { Pc pc; uint64_t time; uint8_t _, cu, simd, slot; uint32_t start : 1, more : 31; } Occupancy;
typedef struct { int32_t type, cycles; } State;
typedef struct { uint32_t category : 8, stall : 24; int32_t duration; int64_t time; Pc pc; } Inst;
typedef struct { int64_t time; uint64_t ticks, _; } RealTime;
typedef struct { int64_t time; uint64_t value; uint8_t cu, simd, slot, flags; uint32_t _; } ShaderData;
typedef struct { uint64_t size; int64_t time; uint16_t cycles; uint8_t wgp, category; } Other;
typedef struct {
    uint8_t cu, simd, slot, contexts;
    uint32_t _[3];
    int64_t begin, end;
    uint64_t state_count, inst_count;
    State *states;
    Inst *insts;
} Wave;

typedef uint64_t (*DataFn)(const char **, uint64_t *, void *);
typedef int (*RecordFn)(int, void *, uint64_t, void *);
typedef int (*TextFn)(char *, uint64_t *, uint64_t *, Pc, void *);
typedef struct { RecordFn record; TextFn text; void *user, *text_user; Wave wave; } Parse;

enum { JUMP = 7, STITCH_INCOMPLETE = 2, NEEDS_ROOM = 2, INVALID_DATA = 4 };

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "stand-in decoder: %s\n", what);
        abort();
    }
}

// Asks the caller for the instruction at `pc`. Returns a line that must be freed, or NULL.
static char *look_up(Parse *parse, Pc pc, uint64_t *size) {
    uint64_t length = 64;
    for (int attempt = 0; attempt < 2; attempt++) {
        uint64_t room = length;
        char *line = calloc(room + 1, 1);
        *size = 0;
        int status = parse->text(line, size, &length, pc, parse->text_user);
        if (status == 0) {
            require(length <= room && line[room] == 0, "text beyond the buffer");
            require(line[0] && *size, "endless loop on an empty line");
            return line;
        }
        free(line);
        if (status != NEEDS_ROOM) break;
    }
    return NULL;
}

// Gives the wave's instructions their addresses by following the code from `pc`.
// Returns how many got one, or -1 for a jump to an address that has no text.
static int64_t stitch(Parse *parse, Pc pc) {
    uint64_t done = 0, size;
    for (char *line; done < parse->wave.inst_count && (line = look_up(parse, pc, &size));) {
        Inst *inst = &parse->wave.insts[done];
        int is_known = strchr(line, '_') && line[0] > ' ';
        char *last_word = strrchr(line, ' '), *end = line;
        long offset = last_word ? strtol(last_word, &end, 10) : 0;
        int ends_in_offset = last_word && *end == 0;
        free(line);
        if (is_known) {
            inst->pc = pc;
            done++;
        }
        pc.address += size;
        if (is_known && inst->category == JUMP) {
            if (!ends_in_offset) break;
            pc.address += 4 * (int16_t)offset;
            if (!(line = look_up(parse, pc, &size))) return -1;
            free(line);
        }
    }
    return done;
}

static int send_wave(Parse *parse, const long *v) {
    Wave *wave = &parse->wave;
    wave->begin = v[2], wave->end = v[3];
    wave->cu = v[4], wave->simd = v[5], wave->slot = v[6], wave->contexts = v[7];
    int64_t done = stitch(parse, (Pc){v[1], v[0]});
    if (done < 0) return INVALID_DATA;
    if ((uint64_t)done < wave->inst_count && v[0]) parse->record(4, &(int){STITCH_INCOMPLETE}, 1, parse->user);
    parse->record(3, wave, 1, parse->user);
    if (wave->insts) explicit_bzero(wave->insts, wave->inst_count * sizeof(Inst));
    free(wave->insts);
    free(wave->states);
    *wave = (Wave){0};
    return 0;
}

static int run(Parse *parse, const char *word, const long *v) {
#define IS(name) (strcmp(word, name) == 0)
#define SEND(type, ...) parse->record(type, &(__VA_ARGS__), 1, parse->user)
    Wave *wave = &parse->wave;
    if (IS("gfxip")) parse->record(0, (void *)v[0], 0, parse->user);
    else if (IS("occupancy")) SEND(1, (Occupancy){{v[1], v[0]}, v[2], 0xff, v[3], v[4], v[5], v[6], 0x155});
    else if (IS("perf")) SEND(2, (Perf){v[0], {v[1], v[2], v[3], v[4]}, v[5], v[6]});
    else if (IS("wave")) return send_wave(parse, v);
    else if (IS("info")) SEND(4, (int){v[0]});
    else if (IS("shaderdata")) SEND(6, (ShaderData){v[0], v[1], v[2], v[3], v[4], v[5], 0});
    else if (IS("realtime")) SEND(7, (RealTime){v[0], v[1], 0});
    else if (IS("frequency")) SEND(8, (uint64_t){v[0]});
    else if (IS("other")) SEND(9, (Other){v[4], v[0], v[1], v[2], v[3]});
    else if (IS("raw")) parse->record(v[0], (void *)1, v[1], parse->user);
    else if (IS("status")) return v[0];
    else if (IS("state")) {
        wave->states = realloc(wave->states, (wave->state_count + 1) * sizeof(State));
        wave->states[wave->state_count++] = (State){v[0], v[1]};
    } else if (IS("inst")) {
        wave->insts = realloc(wave->insts, (wave->inst_count + 1) * sizeof(Inst));
        wave->insts[wave->inst_count++] = (Inst){v[0], v[3], v[2], v[1], {0, 0}};
    } else if (IS("repeat") && wave->insts && v[0] > 0) {
        uint64_t count = wave->inst_count;
        wave->insts = realloc(wave->insts, count * v[0] * sizeof(Inst));
        for (; wave->inst_count < count * v[0]; wave->inst_count++)
            wave->insts[wave->inst_count] = wave->insts[wave->inst_count - count];
    } else return INVALID_DATA;
    return 0;
}

static int decode(Parse *parse, const char *buffer, uint64_t size) {
    static atomic_int running;
    require(running++ == 0, "two parses at once");
    sched_yield();
    require(size >= 8 && memcmp(buffer + size, (char[8]){0}, 8) == 0, "no zeroes after the trace");
    int status = 0;
    for (const char *at = buffer + 8, *end; status == 0 && (end = strchr(at, '\n')); at = end + 1) {
        char *line = strndup(at, end - at), word[16];
        long v[8] = {0};
        if (sscanf(line, "%15s %li %li %li %li %li %li %li %li", word, v, v + 1, v + 2, v + 3, v + 4,
                   v + 5, v + 6, v + 7) > 0)
            status = run(parse, word, v);
        free(line);
    }
    free(parse->wave.insts);
    free(parse->wave.states);
    running--;
    return status;
}

int rocprof_trace_decoder_parse_data(DataFn data, RecordFn record, TextFn text, void *user) {
    const char *buffer;
    uint64_t size;
    int status = 0;
    while (status == 0 && data(&buffer, &size, user) && size)
        status = decode(&(Parse){record, text, user, user, {0}}, buffer, size);
#ifdef VERSION_0_2
    require(status != INVALID_DATA, "an exception that nobody catches");
#endif
    return status;
}

const char *rocprof_trace_decoder_get_info_string(unsigned info) {
    static const char *const texts[] = {"None", "Data lost", "Stitch incomplete", "Wave incomplete"};
    return info < 4 ? texts[info] : "Some other info";
}

const char *rocprof_trace_decoder_get_status_string(unsigned status) {
    return status == 0 ? "Success" : status == INVALID_DATA ? "Invalid shader data" : "Error";
}

#ifdef VERSION_0_2
static atomic_int handles;

int rocprof_trace_decoder_create_handle(Parse **handle) {
    require(handles++ == 0, "a handle was not destroyed");
    *handle = calloc(1, sizeof(Parse));
    return 0;
}

int rocprof_trace_decoder_set_isa_callback(Parse *handle, TextFn text, void *user) {
    handle->text = text, handle->text_user = user;
    return 0;
}

int rocprof_trace_decoder_parse(Parse *handle, const char *data, uint64_t size, RecordFn record, void *user) {
    return size ? decode(&(Parse){record, handle->text, user, handle->text_user, {0}}, data, size) : 0;
}

int rocprof_trace_decoder_destroy_handle(Parse *handle) {
    free(handle);
    handles--;
    return 0;
}
#endif

#ifdef WITH_DUMP
int rocprof_trace_decoder_dump_data(const char *data, uint64_t size,
                                    void (*token)(int64_t, const char *, const char *, void *), void *user) {
    token(size, "script", data + 8, user);
    return 0;
}
#endif
