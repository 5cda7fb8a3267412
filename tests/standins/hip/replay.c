// Executable graphs: making, changing and launching them.
#include "hip.h"

enum { MAX_BRANCHES = 4 };

// Branch 0 runs on the launching stream, and the others on streams of the graph's own.
struct executable { struct graph *graph; unsigned *branch_of, branches; struct stream *streams[MAX_BRANCHES]; };

// A node continues the branch that one of its dependencies ends, or else takes the next one in turn.
static void assign_branches(struct executable *executable) {
    struct nodes nodes = executable->graph->nodes;
    const struct node *last[MAX_BRANCHES] = {0};
    unsigned begun = 0;
    executable->branch_of = calloc(nodes.count + 1, sizeof(unsigned));
    for (size_t i = 0; i < nodes.count; i++) {
        unsigned branch = MAX_BRANCHES;
        for (size_t j = 0; j < nodes.at[i]->after.count; j++) {
            const struct node *earlier = nodes.at[i]->after.at[j];
            unsigned its = executable->branch_of[earlier->index];
            if (last[its] == earlier && its < branch) branch = its;
        }
        if (branch == MAX_BRANCHES) branch = begun++ % MAX_BRANCHES;
        executable->branch_of[i] = branch, last[branch] = nodes.at[i];
    }
    executable->branches = begun < MAX_BRANCHES ? begun : MAX_BRANCHES;
}

THROUGH_TABLE(160, hipGraphInstantiateWithFlags, (struct executable **made, struct graph *graph, uint64_t flags),
              (made, graph, flags)) {
    ENTER(hipGraphInstantiateWithFlags, WORD(made), 0, WORD(graph), flags);
    if (!graph) return fail(INVALID_VALUE);
    struct executable *executable = calloc(1, sizeof *executable);
    executable->graph = clone_graph(graph);
    assign_branches(executable);
    for (unsigned i = 1; i < executable->branches; i++) executable->streams[i] = new_stream(current_node(), false);
    return *made = executable, 0;
}

THROUGH_TABLE(143, hipGraphExecDestroy, (struct executable *executable), (executable)) {
    ENTER(hipGraphExecDestroy, WORD(executable));
    for (unsigned i = 1; i < executable->branches; i++) destroy_stream(executable->streams[i]);
    return free(executable->branch_of), free(executable), 0;
}

THROUGH_TABLE(153, hipGraphExecUpdate, (struct executable *executable, struct graph *graph, struct node **bad_node, int *result),
              (executable, graph, bad_node, result)) {
    enum { UPDATED = 0, SHAPE_CHANGED = 2 };
    ENTER(hipGraphExecUpdate, WORD(executable), WORD(graph), WORD(bad_node), 0, WORD(result));
    struct nodes old = executable->graph->nodes, new = clone_graph(graph)->nodes;
    bool is_alike = old.count == new.count;
    for (size_t i = 0; is_alike && i < old.count; i++)
        is_alike = old.at[i]->work.kind == new.at[i]->work.kind && old.at[i]->after.count == new.at[i]->after.count;
    *bad_node = NULL, *result = is_alike ? UPDATED : SHAPE_CHANGED;
    for (size_t i = 0; is_alike && i < old.count; i++) old.at[i]->work = new.at[i]->work;
    return is_alike ? 0 : fail(UPDATE_FAILED);
}

static struct node *clone_of(struct executable *executable, const struct node *original) {
    struct nodes nodes = executable->graph->nodes;
    return original->index < nodes.count && nodes.at[original->index]->original == original ? nodes.at[original->index] : NULL;
}

int hipGraphExecKernelNodeSetParams(struct executable *executable, struct node *original, const struct kernel_params *params) {
    ENTER(hipGraphExecKernelNodeSetParams, WORD(executable), WORD(original), WORD(params));
    struct node *node = clone_of(executable, original);
    return node && node->work.kind == KERNEL ? (node->work = kernel_work(params), 0) : fail(INVALID_VALUE);
}

THROUGH_TABLE(181, hipGraphNodeSetEnabled, (struct executable *executable, struct node *original, unsigned is_enabled),
              (executable, original, is_enabled)) {
    ENTER(hipGraphNodeSetEnabled, WORD(executable), WORD(original), is_enabled);
    struct node *node = clone_of(executable, original);
    return node && node->work.kind <= FILL ? (node->is_disabled = !is_enabled, 0) : fail(INVALID_VALUE);
}

int hipGraphNodeGetEnabled(struct executable *executable, struct node *original, unsigned *is_enabled) {
    ENTER(hipGraphNodeGetEnabled, WORD(executable), WORD(original), WORD(is_enabled));
    struct node *node = clone_of(executable, original);
    return node && node->work.kind <= FILL ? (*is_enabled = !node->is_disabled, 0) : fail(INVALID_VALUE);
}

// A child graph's nodes run one after another.
static void run_node(struct stream *stream, const struct node *node, bool as_packet) {
    struct work work = node->work;
    work.is_packet = as_packet;
    for (size_t i = 0; work.child && i < work.child->nodes.count; i++) run_node(stream, work.child->nodes.at[i], as_packet);
    if (!work.child && !node->is_disabled) enqueue(stream, work, NOW);
}

static void wait_for(struct stream *stream, struct point point) {
    if (point.stream != stream) enqueue(stream, (struct work){.kind = EMPTY}, point);
}

THROUGH_TABLE(166, hipGraphLaunch, (struct executable *executable, void *handle), (executable, handle)) {
    ENTER(hipGraphLaunch, WORD(executable), WORD(handle));
    struct stream *stream = stream_of(handle);
    if (!executable || !stream) return fail(stream ? INVALID_VALUE : DESTROYED);
    if (stream->capture) return capture_work(stream, (struct work){CHILD_GRAPH, .child = executable->graph}), 0;
    take_turn(stream);
    executable->streams[0] = stream;
    for (unsigned i = 1; i < executable->branches; i++) wait_for(executable->streams[i], end_of(stream));

    struct nodes nodes = executable->graph->nodes;
    struct point *ends = calloc(nodes.count + 1, sizeof *ends);
    for (size_t i = 0; i < nodes.count; i++) {
        struct stream *branch = executable->streams[executable->branch_of[i]];
        for (size_t j = 0; j < nodes.at[i]->after.count; j++) wait_for(branch, ends[nodes.at[i]->after.at[j]->index]);
        run_node(branch, nodes.at[i], replays_packets && executable->branches == 1);
        ends[i] = end_of(branch);
    }
    free(ends);

    for (unsigned i = 1; i < executable->branches; i++) wait_for(stream, end_of(executable->streams[i]));
    for (int i = 0; i < 2; i++) enqueue(stream, (struct work){EMPTY, .is_marker = true}, NOW);
    return 0;
}
