// A backend in C, written against version 1 of the plugin ABI as it was first released. It stands for the plugins that
// are out in the world, so never change it to suit the host. It adds an F32 weight to an input, and keeps states.

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, UNSUPPORTED = 2 };
enum { OP_INPUT = 0, OP_WEIGHT = 1, OP_ADD = 5 };
enum { TYPE_F32 = 0, KIND_SOFTWARE = 4, LEVEL_DEBUG = 4 };

typedef struct { void *start; size_t len; } span;
typedef struct { void *context; void (*write)(void *context, span message); } sink;
typedef struct { span bytes; void *context; void (*end)(void *context); } loan;
typedef struct { uint32_t size, kind; span name; uint64_t memory, free_memory, batch_rows; } info;
typedef struct { uint32_t size, dtype, rows, cols, matrices; } spec;
typedef struct { uint32_t op, attributes[12], operand_count, operands[12], dtype, symbol, rows, cols; } node;
typedef struct { uint32_t size; span symbols, nodes, outputs; } graph;
typedef struct { uint32_t size; span symbols, inputs, outputs; } frame;
typedef void (*log_fn)(uint32_t level, span message);

typedef struct { size_t cols; float values[]; } tensor;
typedef struct { const tensor *bias; } program;

static log_fn host_log;

static span text(const char *string) { return (span){(void *)string, strlen(string)}; }

static uint32_t decline(sink error, const char *reason) {
    error.write(error.context, text(reason));
    return UNSUPPORTED;
}

static void connect(log_fn log, uint32_t level) { host_log = level >= LEVEL_DEBUG ? log : NULL; }

static uint32_t devices(void (*each)(void *, const info *), void *context, sink error) {
    each(context, &(info){sizeof(info), KIND_SOFTWARE, text("plain C"), 1000, 900, 8});
    return OK;
}

static uint32_t open_device(uint32_t index, span options, void **device, sink error) {
    if (options.len >= 2) {
        error.write(error.context, ((span *)options.start)[1]);
        return UNSUPPORTED;
    }
    if (host_log) host_log(LEVEL_DEBUG, text("opened"));
    *device = malloc(1);
    return OK;
}

static uint32_t supports(void *device, const graph *graph, sink error) {
    const node *last = (node *)graph->nodes.start + graph->nodes.len - 1;
    return last->op == OP_ADD && last->dtype == TYPE_F32 ? OK : decline(error, "it only adds");
}

static uint32_t footprint(void *device, const spec *spec, uint64_t *bytes, sink error) {
    *bytes = sizeof(float) * spec->rows * spec->cols;
    return OK;
}

static uint32_t allocate(void *device, const spec *spec, void **made, sink error) {
    if (spec->dtype != TYPE_F32) return decline(error, "it has only F32");
    tensor *zeros = calloc(1, sizeof(tensor) + sizeof(float) * spec->rows * spec->cols);
    zeros->cols = spec->cols;
    *made = zeros;
    return OK;
}

static uint32_t upload(void *device, const spec *spec, loan loan, void **made, sink error) {
    uint32_t status = allocate(device, spec, made, error);
    if (status == OK) memcpy(((tensor *)*made)->values, loan.bytes.start, loan.bytes.len);
    loan.end(loan.context);
    return status;
}

static float *row_of(tensor *state, uint32_t row) { return state->values + row * state->cols; }

static uint32_t read_row(void *device, void *state, uint32_t row, span bytes, sink error) {
    memcpy(bytes.start, row_of(state, row), bytes.len);
    return OK;
}

static uint32_t write_row(void *device, void *state, uint32_t row, span bytes, sink error) {
    memcpy(row_of(state, row), bytes.start, bytes.len);
    return OK;
}

static uint32_t compile(void *device, const graph *graph, span tensors, void **made, sink error) {
    const node *nodes = graph->nodes.start;
    int is_known = graph->nodes.len == 3 && graph->symbols.len == 1 && graph->outputs.len == 1 && tensors.len == 1 &&
                   nodes[0].op == OP_INPUT && nodes[0].symbol == 1 && nodes[1].op == OP_WEIGHT && nodes[1].rows == 1 &&
                   nodes[2].op == OP_ADD && nodes[2].operand_count == 2 && nodes[2].operands[1] == 1 &&
                   nodes[2].cols == nodes[1].cols && *(uint32_t *)graph->outputs.start == 2;
    if (!is_known) return decline(error, "it runs only one graph");
    program *sum = malloc(sizeof(program));
    sum->bias = *(tensor **)tensors.start;
    *made = sum;
    return OK;
}

static uint32_t run(void *device, void *sum, const frame *frame, sink error) {
    const tensor *bias = ((program *)sum)->bias;
    const float *x = ((span *)frame->inputs.start)->start;
    float *y = ((span *)frame->outputs.start)->start;
    size_t rows = *(uint32_t *)frame->symbols.start;
    for (size_t i = 0; i < rows * bias->cols; i++) y[i] = x[i] + bias->values[i % bias->cols];
    return OK;
}

static const struct {
    uint32_t version, size;
    const char *name;
    void (*connect)(log_fn, uint32_t);
    uint32_t (*devices)(void (*)(void *, const info *), void *, sink);
    uint32_t (*open)(uint32_t, span, void **, sink);
    void (*close)(void *);
    uint32_t (*supports)(void *, const graph *, sink);
    uint32_t (*footprint)(void *, const spec *, uint64_t *, sink);
    uint32_t (*upload)(void *, const spec *, loan, void **, sink);
    uint32_t (*allocate)(void *, const spec *, void **, sink);
    void (*free_tensor)(void *);
    uint32_t (*read_row)(void *, void *, uint32_t, span, sink);
    uint32_t (*write_row)(void *, void *, uint32_t, span, sink);
    uint32_t (*compile)(void *, const graph *, span, void **, sink);
    void (*free_program)(void *);
    uint32_t (*run)(void *, void *, const frame *, sink);
} table = {
    1, sizeof table, "first", connect, devices, open_device, free, supports, footprint, upload, allocate, free,
    read_row, write_row, compile, free, run,
};

const void *tensor_ir_backend(void) { return &table; }
