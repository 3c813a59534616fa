#include "decoder/capture/executed-code.h"

#include "decoder/capture/code-rows.h"
#include "decoder/flow/seen.h"

struct job {
    struct vt_seen *seen; /* NULL until it has work */
    struct vt_batch batch;
};

struct order {
    struct vt_executed_code *executed;
    struct vt_marks *marks;
};

struct vt_executed_code {
    struct vt_image *image;
    struct vt_codebook *book;
    struct vt_marks *marks;
    GPtrArray *ran;     /* each block once */
    GPtrArray *unknown; /* each step of VT_STEP_UNKNOWN_INSTRUCTION once */
    const uint64_t *sites;
    size_t n_sites;
    struct job *jobs;
    unsigned n_jobs;

    vt_row_fn *fn;
    void *context;
    GHashTable *stored; /* maps, modules and symbols */
    struct vt_code_rows *code;
};

struct vt_executed_code *vt_executed_code_new(struct vt_image *image,
                                              const struct vt_pt_params *params)
{
    struct vt_executed_code *executed = g_new0(struct vt_executed_code, 1);

    executed->image = image;
    executed->book = vt_codebook_new(image, params);
    executed->ran = g_ptr_array_new();
    executed->unknown = g_ptr_array_new();
    executed->stored = g_hash_table_new(NULL, NULL);
    return executed;
}

void vt_executed_code_free(struct vt_executed_code *executed)
{
    for (unsigned i = 0; i < executed->n_jobs; i++) {
        g_clear_pointer(&executed->jobs[i].seen, vt_seen_free);
        vt_batch_finish(&executed->jobs[i].batch);
    }
    g_free(executed->jobs);
    vt_codebook_free(executed->book);
    g_ptr_array_unref(executed->ran);
    g_hash_table_unref(executed->stored);
    g_ptr_array_unref(executed->unknown);
    g_clear_pointer(&executed->code, vt_code_rows_free);
    g_free(executed);
}

static void note_run(struct vt_executed_code *executed, struct vt_run *run)
{
    run->note = true;
    for (unsigned i = 0; i < run->n_steps; i++) {
        struct vt_block *block = run->steps[i];

        if (!block->note && (block->n_instructions || block->kind == VT_STEP_UNKNOWN_INSTRUCTION)) {
            block->note = executed;
            g_ptr_array_add(block->n_instructions ? executed->ran : executed->unknown, block);
        }
    }
}

void vt_executed_code_want_sites(struct vt_executed_code *executed, const uint64_t *gvas,
                                 size_t count)
{
    executed->sites = gvas;
    executed->n_sites = count;
}

static void note_stretch(void *context, const struct vt_stretch *stretch)
{
    struct vt_executed_code *executed = context;

    if (executed->marks)
        vt_marks_add(executed->marks, &executed->book->landmarks, stretch);
    for (size_t i = 0; i < stretch->n_runs; i++)
        if (!stretch->runs[i]->note)
            note_run(executed, stretch->runs[i]);
}

struct vt_feeder *vt_executed_code_feeder(struct vt_executed_code *executed,
                                          const struct vt_space_switch *residents,
                                          size_t n_residents, struct vt_marks *marks)
{
    executed->marks = marks;
    return vt_feeder_new(
        &(struct vt_flow_options){VT_ENGINE_FAST, executed->book, residents, n_residents, 0},
        note_stretch, executed);
}

static void take_chunk(void *context, const struct vt_chunk_task *task)
{
    g_autofree struct order *order = context;
    struct vt_executed_code *executed = order->executed;
    struct job *job = &executed->jobs[task->job];
    g_autoptr(vt_flow) flow = NULL;

    job->seen = job->seen ?: vt_seen_new(executed->book);
    if (!vt_seen_read(job->seen, &task->chunk, task->room, task->next, &job->batch))
        flow =
            vt_flow_new(&(struct vt_flow_options){.engine = VT_ENGINE_FAST, .book = executed->book},
                        &task->chunk, task->room, task->next);
    for (bool more = true; more;) {
        more = flow && vt_flow_read(flow, &job->batch);
        vt_chunk_task_await_turn(task);
        executed->marks = order->marks;
        for (size_t i = 0; i < job->batch.n_stretches; i++)
            note_stretch(executed, &job->batch.stretches[i]);
    }
}

void vt_executed_code_add(struct vt_executed_code *executed, struct vt_chunk_pool *pool,
                          const struct vt_packed_chunk *chunk, const struct vt_packed_chunk *next,
                          struct vt_marks *marks)
{
    struct order order = {executed, marks};

    if (!executed->jobs) {
        executed->n_jobs = vt_chunk_pool_jobs(pool);
        executed->jobs = g_new0(struct job, executed->n_jobs);
    }
    vt_chunk_pool_add(pool, chunk, next, take_chunk, g_memdup2(&order, sizeof order));
}

const GPtrArray *vt_executed_code_blocks(const struct vt_executed_code *executed)
{
    return executed->ran;
}

static void put(const struct vt_executed_code *executed, enum vt_table table, GVariant *row)
{
    executed->fn(executed->context, table, row);
}

void vt_executed_code_store_space(const struct vt_space *space, vt_row_fn *fn, void *context)
{
    if (space->id != VT_SHARED_SPACE && space->has_code)
        fn(context, VT_TABLE_SPACES,
           g_variant_new(VT_ROW_SPACES, space->id, space->root, space->begin_tsc, space->pid != -1,
                         space->pid, space->name, space->cgroup));
}

static void store_space(struct vt_executed_code *executed, const struct vt_space *space)
{
    vt_executed_code_store_space(space, executed->fn, executed->context);
    vt_code_rows_put_pages(executed->code, space);
}

/* Stacks ask for the shape at a block's start, and at a function's. A debug file may yet show that
 * the block's last instruction is a function. */
static void store_shapes(struct vt_executed_code *executed)
{
    for (unsigned i = 0; i < executed->unknown->len; i++)
        vt_code_rows_put_unknown(executed->code, executed->book->blocks,
                                 executed->unknown->pdata[i]);
    for (unsigned i = 0; i < executed->ran->len; i++) {
        const struct vt_block *block = executed->ran->pdata[i];

        vt_code_rows_put_shape(executed->code, block->space, block->ip);
        if (block->kind >= VT_STEP_JUMP && block->n_instructions > 1)
            vt_code_rows_put_shape(executed->code, block->space,
                                   block->next_ip - block->lengths[block->n_instructions - 1]);
    }
}

static void store_entry_shape(struct vt_executed_code *executed, struct vt_space *space,
                              const struct vt_map *map, const struct vt_symbol *symbol)
{
    if (symbol)
        vt_code_rows_put_shape(executed->code, space,
                               vt_module_skip_padding(map->module, symbol)->address + map->bias);
}

static void store_names(struct vt_executed_code *executed, const struct vt_block *block)
{
    const struct vt_image_loader *loader = &executed->image->loader;
    const struct vt_map *map = vt_image_find_map(executed->image, block->space, block->ip);
    struct vt_module *module = map ? map->module : NULL;
    const struct vt_symbol *before = NULL;
    uint64_t ip = block->ip;

    if (!module)
        return;
    g_hash_table_add(executed->stored, (void *)map);
    if (g_hash_table_add(executed->stored, module)) {
        put(executed, VT_TABLE_MODULES,
            g_variant_new(VT_ROW_MODULES, module->id, module->path, module->build_id));
        if (loader->symbols)
            loader->symbols(loader->context, module);
    }
    for (unsigned i = 0; i < block->n_instructions; ip += block->lengths[i++]) {
        const struct vt_symbol *symbol = vt_module_find_symbol(module, ip - map->bias);

        if (!symbol || symbol == before)
            continue;
        before = symbol;
        store_entry_shape(executed, block->space, map, symbol);
        /* A return to a function's entry is from a call that ends the function before. */
        store_entry_shape(executed, block->space, map,
                          vt_module_find_symbol(module, symbol->address - 1));
        if (g_hash_table_add(executed->stored, (void *)symbol))
            put(executed, VT_TABLE_SYMBOLS,
                g_variant_new(VT_ROW_SYMBOLS, module->id, symbol->address, symbol->size_bytes,
                              symbol->name));
    }
}

static void store_maps(struct vt_executed_code *executed, const struct vt_space *space)
{
    for (unsigned i = 0; i < space->maps->len; i++) {
        const struct vt_map *map = &g_array_index(space->maps, struct vt_map, i);

        if (g_hash_table_contains(executed->stored, map))
            put(executed, VT_TABLE_MAPS,
                g_variant_new(VT_ROW_MAPS, space->id, map->start, map->end, map->bias,
                              map->module->id));
    }
}

/* Code goes first, so that the flow decodes even if fetching the names never ends. */
void vt_executed_code_store(struct vt_executed_code *executed, vt_row_fn *fn, void *context)
{
    GPtrArray *spaces = executed->image->spaces;

    executed->fn = fn;
    executed->context = context;
    executed->code = vt_code_rows_new(executed->image, executed->ran, fn, context);
    for (unsigned i = 0; i < spaces->len; i++)
        store_space(executed, spaces->pdata[i]);
    store_shapes(executed);
    for (unsigned i = 0; i < executed->ran->len; i++)
        store_names(executed, executed->ran->pdata[i]);
    for (size_t i = 0; i < executed->n_sites; i++)
        store_names(executed, &(struct vt_block){.ip = executed->sites[i],
                                                 .space = executed->image->shared,
                                                 .n_instructions = 1,
                                                 .lengths = (const uint8_t[]){1}});
    for (unsigned i = 0; i < spaces->len; i++)
        store_maps(executed, spaces->pdata[i]);
}
