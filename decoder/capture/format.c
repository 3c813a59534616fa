#include "decoder/capture/format.h"

#include <stddef.h>

const struct vt_table_format vt_tables[VT_N_TABLES] = {
    [VT_TABLE_SPACES] = {"spaces", VT_ROW_SPACES,
                         .columns = "id, root, begin_tsc, pid, name, cgroup",
                         .order = "begin_tsc, id"},
    [VT_TABLE_PAGES] = {"pages", VT_ROW_PAGES, .columns = "id, bytes"},
    [VT_TABLE_CODE] = {"code", VT_ROW_CODE, .columns = "space, address, page"},
    [VT_TABLE_MASKS] = {"masks", VT_ROW_MASKS, .columns = "page, bits", .is_since_format_2 = true},
    [VT_TABLE_SHAPES] = {"shapes", VT_ROW_SHAPES, .columns = "space, address, flags",
                         .is_since_format_2 = true},
    [VT_TABLE_MODULES] = {"modules", VT_ROW_MODULES, .columns = "id, path, build_id"},
    [VT_TABLE_MAPS] = {"maps", VT_ROW_MAPS,
                       .columns = "space, begin_address, end_address, bias, module"},
    [VT_TABLE_SYMBOLS] = {"symbols", VT_ROW_SYMBOLS, .columns = "module, address, size, name"},
    [VT_TABLE_THREADS] = {"threads", VT_ROW_THREADS, .columns = "id, pid, tid, process, name"},
    [VT_TABLE_TURNS] = {"turns", VT_ROW_TURNS, .columns = "vcpu, tsc, kind, thread, number"},
    [VT_TABLE_STACKS] = {"stacks", VT_ROW_STACKS, .columns = "id, space, thread, ending, frames",
                         .is_since_format_2 = true},
    [VT_TABLE_SAMPLES] = {"samples", VT_ROW_SAMPLES, .columns = "vcpu, data",
                          .is_since_format_2 = true},
    [VT_TABLE_TICKS] = {"ticks", VT_ROW_TICKS, .columns = "vcpu, data", .is_since_format_2 = true},
    [VT_TABLE_WARNINGS] = {"warnings", VT_ROW_WARNINGS, .columns = "text"},
    [VT_TABLE_META] = {"meta", VT_ROW_META, .columns = "key, value"},
    [VT_TABLE_STREAMS] = {"streams", VT_ROW_STREAMS, .columns = "vcpu", .order = "vcpu"},
    [VT_TABLE_CHUNKS] = {"chunks", VT_ROW_CHUNKS,
                         .columns = "vcpu, turn, joint, begin_tsc, end_tsc, data",
                         .order = "vcpu, turn, rowid", .index = "vcpu, turn"},
    [VT_TABLE_GAPS] = {"gaps", VT_ROW_GAPS, .columns = "vcpu, cause, begin_tsc, end_tsc"},
    [VT_TABLE_HOST_EVENTS] = {"host_events", VT_ROW_HOST_EVENTS,
                              .columns = "vcpu, tsc, kind, cpu, reason, ip"},
    [VT_TABLE_EVENT_BLOCKS] = {"event_blocks", VT_ROW_EVENT_BLOCKS,
                               .columns = "vcpu, n_events, begin_tsc, end_tsc, data",
                               .is_since_format_2 = true, .index = "vcpu"},
    [VT_TABLE_RESIDENTS] = {"residents", VT_ROW_RESIDENTS, .columns = "vcpu, tsc, space"},
    [VT_TABLE_HOLDERS] = {"holders", VT_ROW_HOLDERS, .columns = "id, type, name, uuid"},
    [VT_TABLE_WAITS] = {"waits", VT_ROW_WAITS, .columns = "vcpu, begin_tsc, end_tsc, cpu, holder"},
    [VT_TABLE_SIBLINGS] = {"siblings", VT_ROW_SIBLINGS, .columns = "vcpu, holder, ticks"},
    [VT_TABLE_READINGS] = {"readings", VT_ROW_READINGS, .columns = "vcpu, subject, name, value"},
    [VT_TABLE_PROFILE] = {"profile", VT_ROW_PROFILE, .columns = "data", .is_since_format_2 = true},
};

const char *const vt_event_kind_names[VT_N_EVENT_KINDS] = {"switch-in", "switch-out", "preempted",
                                                           "entry",     "exit",       "unknown"};

#define TEXT(member) #member, offsetof(struct vt_capture_info, member), 0
#define NUMBER(key, member) \
    key, offsetof(struct vt_capture_info, member), sizeof((struct vt_capture_info *)0)->member

const struct vt_info_field vt_info_fields[] = {
    {TEXT(source)},
    {TEXT(vm_name)},
    {TEXT(vm_uuid)},
    {TEXT(host)},
    {TEXT(user)},
    {TEXT(reason)},
    {TEXT(version)},
    {TEXT(scope)},
    {TEXT(mode)},
    {TEXT(only_function)},
    {TEXT(isa)},
    {TEXT(trigger)},
    {TEXT(fired)},
    {TEXT(ended)},
    {TEXT(without_pt)},
    {NUMBER("begin_tsc", begin_tsc)},
    {NUMBER("end_tsc", end_tsc)},
    {NUMBER("tsc_hz", tsc_hz)},
    {NUMBER("begin_unix_ns", begin_unix_ns)},
    {NUMBER("wall_second_ns", wall_second_ns)},
    {NUMBER("raw_bytes", raw_bytes)},
    {NUMBER("ram_bytes", ram_bytes)},
    {NUMBER("sample_hz", sample_hz)},
    {NUMBER("with_exits", with_exits)},
    {NUMBER("shared", shared)},
    {NUMBER("windows", windows)},
    {NUMBER("sieved", sieved)},
    {NUMBER("empty", empty)},
    {NUMBER("cpu_family", params.family)},
    {NUMBER("cpu_model", params.model)},
    {NUMBER("cpu_stepping", params.stepping)},
    {NUMBER("cpuid_0x15_eax", params.cpuid_0x15_eax)},
    {NUMBER("cpuid_0x15_ebx", params.cpuid_0x15_ebx)},
    {NUMBER("mtc_period", params.mtc_period)},
    {NUMBER("nominal_ratio", params.nominal_ratio)},
    {NUMBER("filter0_first", params.filters[0].first)},
    {NUMBER("filter0_last", params.filters[0].last)},
    {NUMBER("filter1_first", params.filters[1].first)},
    {NUMBER("filter1_last", params.filters[1].last)},
    {0},
};

uint64_t vt_info_number(const struct vt_capture_info *info, const struct vt_info_field *field)
{
    uint64_t number = 0;

    memcpy(&number, (const char *)info + field->offset, field->size_bytes);
    return number;
}

const char *vt_capture_method(const struct vt_capture_info *info)
{
    if (info->sample_hz)
        return "sample";
    return vt_capture_has_flow(info) ? "pt" : "host";
}

char *vt_capture_why_no_flow(const struct vt_capture_info *info)
{
    if (!vt_capture_lacks_flow(info))
        return NULL;
    if (info->sample_hz && info->without_pt)
        return g_strconcat("it was sampled without PT, since ", info->without_pt, NULL);
    if (info->sample_hz)
        return g_strdup("it was sampled without PT, under --method sample.");
    if (info->without_pt)
        return g_strconcat("it was recorded without PT, since ", info->without_pt, NULL);
    if (!vt_capture_has_flow(info))
        return g_strdup("it was recorded without PT, under --scope host.");
    return g_strdup("tracing is off throughout the trace that was imported.");
}

char *vt_capture_no_flow_warning(const struct vt_capture_info *info)
{
    g_autofree char *why = vt_capture_why_no_flow(info);

    return why ? g_strconcat("the capture has no flow: ", why, NULL) : NULL;
}

void vt_capture_info_clear(struct vt_capture_info *info)
{
    for (const struct vt_info_field *field = vt_info_fields; field->key; field++)
        if (!field->size_bytes)
            g_clear_pointer(&G_STRUCT_MEMBER(char *, info, field->offset), g_free);
}
