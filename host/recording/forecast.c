#include "host/recording/forecast.h"

#include "decoder/capture/writer.h"
#include "host/recording/plan.h"
#include "host/values.h"

#include <math.h>

/* A remedy is to use no more than this part of a limit, since rates change. */
#define MARGIN 0.6

/* A drained buffer that is fuller than this is about to overflow. */
#define NEARLY_FULL 0.75

/* Less than this, or than a part of the room, gives no rate: host events count for more until their
 * block is compressed. */
#define MEASURABLE_BYTES (4u << 20)
#define MEASURABLE_PARTS 16

/* An idle vCPU writes up to so much as tracing starts. */
#define MEASURABLE_TRACE_BYTES (32u << 10)

/* A request gets at most this part of the host's `store`, and of the disk's free space. */
#define STORE_PARTS 8
#define DISK_PARTS 2

static double raw_per_s(const struct vt_forecast_facts *facts)
{
    double sum = 0;

    for (unsigned i = 0; i < facts->n_buffers; i++)
        sum += facts->buffers[i].bytes_per_s;
    return sum;
}

static double stored_per_s(const struct vt_forecast_facts *facts)
{
    return facts->stored_bytes / MAX(facts->elapsed_s, 1e-6);
}

/* What would be stored if no trace were lost, and none were waiting. It is too high by what the
 * sieve drops, so a remedy errs on the safe side. */
static double whole_per_s(const struct vt_forecast_facts *facts)
{
    return MAX(stored_per_s(facts), raw_per_s(facts) * facts->stored_per_raw);
}

/* If it is not drained. */
static double lasts_s(const struct vt_buffer_use *buffer)
{
    return buffer->size_bytes / MAX(buffer->bytes_per_s, 1);
}

static const struct vt_buffer_use *first_to_fill(const struct vt_forecast_facts *facts)
{
    const struct vt_buffer_use *first = facts->buffers;

    for (unsigned i = 1; i < facts->n_buffers; i++)
        first = lasts_s(&facts->buffers[i]) < lasts_s(first) ? &facts->buffers[i] : first;
    return first;
}

static double all_room_bytes(const struct vt_forecast_facts *facts)
{
    return (double)facts->stored_bytes + facts->room_bytes;
}

static bool lacks_buffer(const struct vt_forecast_facts *facts)
{
    bool is_drained = facts->request->fill == VT_PT_FILL_DRAIN;

    for (unsigned i = 0; i < facts->n_buffers; i++) {
        const struct vt_buffer_use *it = &facts->buffers[i];
        bool will_fill = it->waiting_bytes >= MIN(MEASURABLE_TRACE_BYTES, it->size_bytes / 4) &&
                         it->bytes_per_s * facts->window_s > it->size_bytes;

        if (it->has_filled ||
            (is_drained ? it->waiting_bytes > NEARLY_FULL * it->size_bytes : will_fill))
            return true;
    }
    return false;
}

bool vt_forecast_is_rough(const struct vt_forecast_facts *facts)
{
    for (unsigned i = 0; i < facts->n_buffers; i++)
        if (facts->buffers[i].may_be_faster)
            return true;
    return false;
}

unsigned vt_forecast_shortfalls(const struct vt_forecast_facts *facts)
{
    bool lacks_room =
        facts->stored_bytes >= MIN(MEASURABLE_BYTES, all_room_bytes(facts) / MEASURABLE_PARTS) &&
        stored_per_s(facts) * facts->window_s > all_room_bytes(facts);

    return (lacks_buffer(facts) ? VT_SHORT_OF_BUFFER : 0) | (lacks_room ? VT_SHORT_OF_ROOM : 0);
}

uint64_t vt_forecast_room_bytes(const struct vt_forecast_facts *facts)
{
    return MIN(whole_per_s(facts) * facts->window_s / MARGIN, 0x1p56);
}

/* A buffer that no thread drains gains nothing from the others' going. */
static unsigned count_fitting_vcpus(const struct vt_forecast_facts *facts, unsigned shortfalls)
{
    double most_per_s = MARGIN * all_room_bytes(facts) / facts->window_s /
                        MAX(whole_per_s(facts), 1) * raw_per_s(facts);
    double most_of_one = INFINITY;
    unsigned count = 0;

    if (shortfalls & VT_SHORT_OF_BUFFER) {
        most_per_s = MIN(most_per_s, MARGIN * facts->sieved_per_s);
        most_of_one = MARGIN * facts->sieved_per_cpu_s;
    }
    for (; count < facts->n_buffers; count++) {
        const struct vt_buffer_use *it = &facts->buffers[count];

        most_per_s -= it->bytes_per_s;
        if (it->vcpu < 0 || most_per_s <= 0 || it->bytes_per_s > most_of_one)
            break;
    }
    return count < facts->n_buffers && facts->n_buffers == facts->n_vcpus ? count : 0;
}

/* One that holds all of the window needs no draining. In core mode the CPUs share the total. */
static void choose_buffer(const struct vt_forecast_facts *facts, struct vt_remedies *remedies)
{
    double needed_bytes = 2.0 * first_to_fill(facts)->size_bytes;

    for (unsigned i = 0; i < facts->n_buffers; i++)
        needed_bytes = MAX(needed_bytes, facts->buffers[i].bytes_per_s * facts->window_s / MARGIN);

    double each_bytes = exp2(ceil(log2(needed_bytes)));
    double bytes = exp2(ceil(log2(each_bytes * facts->n_buffers / facts->n_vcpus)));
    struct vt_request request = *facts->request;

    if (bytes * facts->n_vcpus > facts->host_memory_bytes)
        return;
    request.buffer_bytes = bytes;
    request.events_bytes = 0;
    if (vt_plan_fit(&request, facts->n_vcpus, facts->n_buffers, facts->host_memory_bytes,
                    &remedies->memory_bytes, NULL))
        remedies->buffer_bytes = bytes;
}

/* To two digits. */
static uint64_t round_down(double value)
{
    double unit = pow(10, MAX(floor(log10(MAX(value, 1))) - 1, 0));

    return floor(value / unit) * unit;
}

struct vt_remedies vt_forecast_remedies(const struct vt_forecast_facts *facts, unsigned shortfalls)
{
    struct vt_remedies remedies = {.n_vcpus = count_fitting_vcpus(facts, shortfalls)};
    double most_s = all_room_bytes(facts) / MAX(whole_per_s(facts), 1);

    if (shortfalls & VT_SHORT_OF_BUFFER) {
        most_s = MIN(most_s, lasts_s(first_to_fill(facts)));
        choose_buffer(facts, &remedies);
    }
    if (shortfalls & VT_SHORT_OF_ROOM ||
        whole_per_s(facts) * facts->window_s > all_room_bytes(facts))
        remedies.room_bytes = vt_forecast_room_bytes(facts);
    /* If it is no shorter, a burst has caused the loss, and the average says nothing of that. */
    if (most_s < facts->window_s)
        remedies.window_ns = round_down(MARGIN * most_s * VT_SECOND_NS);
    return remedies;
}

/* As the options and the configuration take it, and rounded up. */
static struct vt_text format_size(double bytes)
{
    const char *unit = "KMGT";
    struct vt_text size;

    for (bytes /= 1024; unit[1] && (bytes >= 10240 || fmod(bytes, 1024) == 0); unit++)
        bytes /= 1024;
    g_snprintf(size.text, sizeof size.text, "%.0f%c", ceil(bytes), *unit);
    return size;
}

static struct vt_text format_seconds(double seconds)
{
    return vt_format_duration(MIN(seconds * VT_SECOND_NS, 0x1p62));
}

static void explain_buffer(GString *text, const struct vt_forecast_facts *facts)
{
    g_autofree char *raw = g_format_size(raw_per_s(facts));
    g_autofree char *sieved = g_format_size(facts->sieved_per_s);

    g_string_append_printf(text, " The trace comes at %s%s a second", raw,
                           vt_forecast_is_rough(facts) ? " or more" : "");
    if (facts->request->fill == VT_PT_FILL_STOP)
        g_string_append_printf(text, ", and a buffer of %s holds only its first %s",
                               format_size(first_to_fill(facts)->size_bytes).text,
                               format_seconds(lasts_s(first_to_fill(facts))).text);
    else if (facts->sieved_per_s && facts->sieved_per_s < NEARLY_FULL * raw_per_s(facts))
        g_string_append_printf(text, ", and this host sieves %s, so about %.0f%% of it is lost",
                               sieved, floor(100 - 100 * facts->sieved_per_s / raw_per_s(facts)));
    else
        g_string_append_printf(text, ", and at times fills a buffer of %s before that is emptied",
                               format_size(first_to_fill(facts)->size_bytes).text);
    g_string_append(text, " (buffer-full).");
}

static void explain_room(GString *text, const struct vt_forecast_facts *facts)
{
    g_autofree char *rate = g_format_size(stored_per_s(facts));
    g_autofree char *room = g_format_size(all_room_bytes(facts));

    g_string_append_printf(
        text, " The capture grows by %s a second, and so fills %s, %s, in %s; %s.", rate,
        facts->is_in_store ? "its room in the store" : "the disk", room,
        format_seconds(all_room_bytes(facts) / MAX(stored_per_s(facts), 1)).text,
        facts->is_in_store ? "the window ends then (store-full)" : "the recording fails then");
}

static char *list_vcpus(const struct vt_forecast_facts *facts, unsigned count)
{
    GString *list = g_string_new("--vcpu ");

    for (unsigned first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && facts->buffers[last + 1].vcpu == facts->buffers[last].vcpu + 1)
            last++;
        g_string_append_printf(list, "%s%d", first ? "," : "", facts->buffers[first].vcpu);
        if (last > first)
            g_string_append_printf(list, "-%d", facts->buffers[last].vcpu);
    }
    return g_string_free(list, false);
}

static char *describe_larger_limits(const struct vt_forecast_facts *facts,
                                    const struct vt_remedies *remedies)
{
    GString *text = g_string_new(NULL);
    double limit_bytes = vt_writer_limit_for(remedies->room_bytes);

    if (remedies->buffer_bytes)
        g_string_append_printf(text, "--buffer %s with 'memory = %s' or more%s",
                               format_size(remedies->buffer_bytes).text,
                               format_size(remedies->memory_bytes).text,
                               remedies->room_bytes ? ", and " : "");
    if (remedies->room_bytes && facts->is_in_store)
        g_string_append_printf(text, "'store = %s' with %s free on its disk",
                               format_size(STORE_PARTS * limit_bytes).text,
                               format_size(DISK_PARTS * limit_bytes).text);
    else if (remedies->room_bytes)
        g_string_append_printf(text, "-o on a disk with %s free",
                               format_size(remedies->room_bytes).text);
    return g_string_free(text, false);
}

static void explain_remedies(GString *text, const struct vt_forecast_facts *facts,
                             unsigned shortfalls)
{
    struct vt_remedies remedies = vt_forecast_remedies(facts, shortfalls);
    g_autoptr(GPtrArray) options = g_ptr_array_new_with_free_func(g_free);

    if (remedies.window_ns)
        g_ptr_array_add(options,
                        g_strconcat("--for ", vt_format_duration(remedies.window_ns).text, NULL));
    if (remedies.n_vcpus)
        g_ptr_array_add(options, list_vcpus(facts, remedies.n_vcpus));
    if (remedies.buffer_bytes || !(shortfalls & VT_SHORT_OF_BUFFER))
        g_ptr_array_add(options, describe_larger_limits(facts, &remedies));
    for (unsigned i = 0; i < options->len; i++)
        g_string_append_printf(text, "%s%s%s", i ? "; or " : " It would fit with ",
                               (char *)options->pdata[i], i + 1 == options->len ? "." : "");
}

static void explain_alternatives(GString *text, const struct vt_forecast_facts *facts,
                                 unsigned shortfalls)
{
    const struct vt_request *request = facts->request;

    if (facts->n_buffers > facts->n_vcpus)
        g_string_append(text, " --mode thread gives each vCPU a larger buffer.");
    if (request->timing == VT_PT_TIMING_FINE)
        g_string_append(text, " --timing normal makes less trace.");
    if (!request->only_function)
        g_string_append_printf(text, " %s--only-function NAME makes less trace.",
                               request->scope == VT_SCOPE_ALL ? "--scope kernel, --scope user or "
                                                              : "");
    if (shortfalls & VT_SHORT_OF_BUFFER && request->fill == VT_PT_FILL_DRAIN)
        g_string_append(text, " --when-full stop or overwrite keeps the start or the end whole.");
}

char *vt_forecast_explain(const struct vt_forecast_facts *facts, unsigned shortfalls)
{
    GString *text = g_string_new(NULL);

    g_string_printf(text, "not all of the %s fits.", format_seconds(facts->window_s).text);
    if (shortfalls & VT_SHORT_OF_BUFFER)
        explain_buffer(text, facts);
    if (shortfalls & VT_SHORT_OF_ROOM)
        explain_room(text, facts);
    explain_remedies(text, facts, shortfalls);
    if (facts->n_buffers)
        explain_alternatives(text, facts, shortfalls);
    return g_string_free(text, false);
}
