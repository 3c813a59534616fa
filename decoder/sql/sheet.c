#include "decoder/sql/sheet.h"

#include <math.h>

void vt_sheet_text(struct vt_sheet *sheet, const char *text)
{
    sqlite3_bind_text(sheet->insert, ++sheet->column, text, -1, SQLITE_STATIC);
}

void vt_sheet_number(struct vt_sheet *sheet, int64_t value)
{
    sqlite3_bind_int64(sheet->insert, ++sheet->column, value);
}

void vt_sheet_number_if(struct vt_sheet *sheet, bool known, int64_t value)
{
    if (known)
        vt_sheet_number(sheet, value);
    else
        sqlite3_bind_null(sheet->insert, ++sheet->column);
}

static bool is_timed(const struct vt_sheet *sheet)
{
    return sheet->info->tsc_hz && sheet->info->end_tsc;
}

void vt_sheet_time(struct vt_sheet *sheet, uint64_t tsc)
{
    const struct vt_capture_info *info = sheet->info;

    vt_sheet_number_if(sheet, is_timed(sheet) && tsc,
                       tsc < info->begin_tsc ? -vt_capture_ns(info, info->begin_tsc - tsc)
                                             : vt_capture_time_ns(info, tsc));
}

static double ns_of(const struct vt_sheet *sheet, double ticks)
{
    return is_timed(sheet) ? CLAMP(ticks * 1e9 / sheet->info->tsc_hz, 0, 0x1p62) : 0;
}

void vt_sheet_duration(struct vt_sheet *sheet, double ticks)
{
    vt_sheet_number_if(sheet, is_timed(sheet), llround(ns_of(sheet, ticks)));
}

void vt_sheet_part(struct vt_sheet *sheet, double ticks, const void *key)
{
    double *carry_ns = g_hash_table_lookup(sheet->carries, key);

    if (!carry_ns)
        g_hash_table_insert(sheet->carries, (void *)key, carry_ns = g_new0(double, 1));

    double ns = ns_of(sheet, ticks) + *carry_ns, whole = floor(ns + 0.5);

    *carry_ns = ns - whole;
    vt_sheet_number_if(sheet, is_timed(sheet), whole);
}

void vt_sheet_run(struct vt_sheet *sheet, sqlite3_stmt *statement)
{
    if (sheet->status != SQLITE_OK)
        return;
    sqlite3_step(statement);
    sheet->status = sqlite3_reset(statement);
}

void vt_sheet_end_row(struct vt_sheet *sheet)
{
    vt_sheet_run(sheet, sheet->insert);
    sheet->column = 0;
}
