// Building and reading graphs. A node comes after those that it depends on, and is never freed.
#include "hip.h"

struct fill_params { void *to; uint32_t element_bytes; size_t height, pitch; uint32_t value; size_t width; };
struct host_params { void (*function)(void *), *argument; };

void push_node(struct nodes *nodes, struct node *node) {
    nodes->at = realloc(nodes->at, (nodes->count + 1) * sizeof *nodes->at);
    nodes->at[nodes->count++] = node;
}

struct nodes copy_nodes(struct nodes nodes) {
    struct nodes copy = {0};
    for (size_t i = 0; i < nodes.count; i++) push_node(&copy, nodes.at[i]);
    return copy;
}

struct node *add_node(struct graph *graph, struct nodes after, struct work work) {
    struct node *node = malloc(sizeof *node);
    if (work.child) work.child = clone_graph(work.child);
    *node = (struct node){.work = work, .after = copy_nodes(after), .index = graph->nodes.count};
    push_node(&graph->nodes, node);
    return node;
}

struct graph *clone_graph(const struct graph *graph) {
    struct graph *clone = calloc(1, sizeof *clone);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const struct node *original = graph->nodes.at[i];
        struct node *node = add_node(clone, original->after, original->work);
        node->original = original;
        for (size_t j = 0; j < node->after.count; j++) node->after.at[j] = clone->nodes.at[node->after.at[j]->index];
    }
    return clone;
}

struct work kernel_work(const struct kernel_params *params) {
    struct work work = {KERNEL, params->kernel, .lds_bytes = params->lds_bytes};
    memcpy(work.groups, params->groups, sizeof work.groups);
    memcpy(work.workgroup, params->workgroup, sizeof work.workgroup);
    return work;
}

int hipGraphCreate(struct graph **graph, unsigned flags) {
    ENTER(hipGraphCreate, WORD(graph), 0, flags);
    return *graph = calloc(1, sizeof **graph), 0;
}

THROUGH_TABLE(133, hipGraphClone, (struct graph **clone, struct graph *graph), (clone, graph)) {
    ENTER(hipGraphClone, WORD(clone), 0, WORD(graph));
    return graph ? (*clone = clone_graph(graph), 0) : fail(INVALID_VALUE);
}

THROUGH_TABLE(136, hipGraphDestroy, (struct graph *graph), (graph)) {
    ENTER(hipGraphDestroy, WORD(graph));
    return free(graph->nodes.at), free(graph), 0;
}

#define ADD_NODE(name, work, ...)                                                                          \
    int name(struct node **node, struct graph *graph, struct node **after, size_t count, ##__VA_ARGS__) { \
        ENTER(name, WORD(node), 0, WORD(graph), WORD(after), 0, count);                                    \
        return *node = add_node(graph, (struct nodes){after, count}, work), 0;                             \
    }
ADD_NODE(hipGraphAddKernelNode, kernel_work(params), const struct kernel_params *params)
ADD_NODE(hipGraphAddMemsetNode, ((struct work){FILL, .to = params->to, .bytes = params->width * params->element_bytes}),
         const struct fill_params *params)
ADD_NODE(hipGraphAddMemcpyNode1D, ((struct work){COPY, .to = to, .from = from, .bytes = bytes}), void *to, const void *from, size_t bytes)
ADD_NODE(hipGraphAddEmptyNode, (struct work){.kind = EMPTY})
ADD_NODE(hipGraphAddHostNode, ((struct work){HOST_FUNCTION, .function = params->function, .argument = params->argument}),
         const struct host_params *params)
ADD_NODE(hipGraphAddChildGraphNode, ((struct work){CHILD_GRAPH, .child = child}), struct graph *child)

int hipGraphGetNodes(struct graph *graph, struct node **nodes, size_t *count) {
    ENTER(hipGraphGetNodes, WORD(graph), WORD(nodes), 0, WORD(count));
    if (!graph) return fail(INVALID_VALUE);
    if (!nodes || *count > graph->nodes.count) *count = graph->nodes.count;
    for (size_t i = 0; nodes && i < *count; i++) nodes[i] = graph->nodes.at[i];
    return 0;
}

int hipGraphNodeGetType(struct node *node, enum kind *type) {
    ENTER(hipGraphNodeGetType, WORD(node), WORD(type));
    return *type = node->work.kind, 0;
}

int hipGraphChildGraphNodeGetGraph(struct node *node, struct graph **graph) {
    ENTER(hipGraphChildGraphNodeGetGraph, WORD(node), WORD(graph));
    return (*graph = node->work.child) ? 0 : fail(INVALID_VALUE);
}

int hipGraphKernelNodeGetParams(struct node *node, struct kernel_params *params) {
    ENTER(hipGraphKernelNodeGetParams, WORD(node), WORD(params));
    if (node->work.kind != KERNEL) return fail(INVALID_VALUE);
    *params = (struct kernel_params){.kernel = node->work.kernel, .lds_bytes = node->work.lds_bytes};
    memcpy(params->groups, node->work.groups, sizeof params->groups);
    memcpy(params->workgroup, node->work.workgroup, sizeof params->workgroup);
    return 0;
}

int hipGraphGetEdges(struct graph *graph, struct node **from, struct node **to, size_t *count) {
    ENTER(hipGraphGetEdges, WORD(graph), WORD(from), 0, WORD(to), 0, WORD(count));
    size_t edges = 0;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        struct node *node = graph->nodes.at[i];
        for (size_t j = 0; j < node->after.count && !(from && edges == *count); j++, edges++)
            if (from) from[edges] = node->after.at[j], to[edges] = node;
    }
    return *count = edges, 0;
}
