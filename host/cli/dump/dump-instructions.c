#include "decoder/analysis/steps.h"
#include "decoder/stack/functions.h"
#include "host/cli/dump/dump.h"

#include <inttypes.h>

struct printer {
    const struct vt_dump *dump;
    struct vt_functions *functions;
};

/* A line that is not an instruction's starts with a bracket, never with a hex digit. */
static void print_event(const struct printer *printer, const struct vt_block *event, uint64_t tsc)
{
    static const char *const names[] = {
        "resume",  "suspend",       "interrupt",           "process",   "gap",
        "no-code", "code-mismatch", "unknown-instruction", "bad-packet"};
    const struct vt_dump *dump = printer->dump;
    const char *name = names[event->kind - VT_STEP_RESUME];
    const struct vt_space *space = event->kind == VT_STEP_SPACE ? event->space : NULL;

    if (dump->json) {
        json_object *item = vt_dump_item(dump, tsc);

        vt_json_text(item, "event", name);
        if (event->ip)
            vt_json_hex(item, "at", event->ip);
        if (space) {
            vt_json_hex(item, "cr3", space->root);
            vt_json_text(item, "process", space->name);
            vt_json_number_if(item, "pid", space->pid >= 0, space->pid);
        }
        vt_json_print(item);
        return;
    }
    printf("[%s", name);
    if (event->ip)
        printf(" at 0x%" PRIx64, event->ip);
    if (space)
        printf(" %s, pid %" PRId64 ", cr3 0x%" PRIx64, space->name ?: "?", MAX(space->pid, -1),
               space->root);
    printf(", vCPU %u", dump->vcpu);
    printf(tsc && dump->capture->info.tsc_hz ? ", %" PRId64 " ns]\n" : "]\n",
           vt_dump_time_ns(dump, tsc));
}

static void print_instruction(const struct printer *printer, struct vt_space *space, uint64_t ip,
                              const struct vt_function *function, uint64_t tsc)
{
    char hex[17], *digit = hex + sizeof hex - 1;
    struct vt_line line = {0};

    if (printer->dump->lines) {
        struct vt_place place = vt_image_locate(printer->dump->capture->image, space, ip);

        line = vt_debug_files_line(printer->dump->lines, &place);
    }
    if (printer->dump->json) {
        json_object *item = vt_dump_item(printer->dump, tsc);

        vt_json_hex(item, "address", ip);
        vt_json_text(item, "module", function->module);
        vt_json_text(item, "function", function->name);
        if (printer->dump->lines)
            vt_json_line(item, &line);
        vt_json_print(item);
        return;
    }
    /* By hand, as there can be billions. */
    for (*digit = '\0'; digit > hex; ip >>= 4)
        *--digit = "0123456789abcdef"[ip & 15];
    fputs_unlocked(hex, stdout);
    if (function->name) {
        fputs_unlocked("  ", stdout);
        fputs_unlocked(function->name, stdout);
    }
    if (line.file)
        printf("  %s:%d", line.file, line.number);
    putchar_unlocked('\n');
}

static void print_block(const struct printer *printer, struct vt_block *block, uint64_t tsc)
{
    const uint8_t *length = block->lengths;
    uint64_t ip = block->ip;

    for (const struct vt_piece *piece = vt_functions_of(printer->functions, block);; piece++) {
        for (unsigned i = 0; i < piece->n_instructions; i++, ip += *length++)
            print_instruction(printer, block->space, ip, piece->function, tsc);
        if (piece->is_last)
            return;
    }
}

static void print_step(void *printer, struct vt_block *step, uint64_t tsc)
{
    if (step->n_instructions)
        print_block(printer, step, tsc);
    else
        print_event(printer, step, tsc);
}

bool vt_dump_instructions(const struct vt_dump *dump, GError **error)
{
    struct vt_capture *capture = dump->capture;
    g_autoptr(vt_codebook) book = vt_codebook_new(capture->image, &capture->info.params);
    g_autoptr(vt_functions) functions = vt_functions_new(capture->image);

    return vt_steps_each(capture, book, dump->vcpu, dump->selection, dump->decoding, print_step,
                         &(struct printer){dump, functions}, error);
}
