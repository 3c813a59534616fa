#include "hv/probe/verdict.h"

#include <string.h>

const char *vt_verdict_status_name(enum vt_verdict_status status)
{
    return status == VT_VERDICT_OK ? "ok" : status == VT_VERDICT_WARNING ? "warning" : "failed";
}

static void verdict_free(void *pointer)
{
    struct vt_verdict *verdict = pointer;

    g_free(verdict->found);
    g_free(verdict->fix);
    g_free(verdict);
}

GPtrArray *vt_verdicts_new(void)
{
    return g_ptr_array_new_with_free_func(verdict_free);
}

void vt_verdict_add(GPtrArray *verdicts, const char *id, enum vt_verdict_status status,
                    enum vt_hv_error code, const char *format, ...)
{
    struct vt_verdict *verdict = g_new(struct vt_verdict, 1);
    va_list args;

    va_start(args, format);
    *verdict = (struct vt_verdict){id, status, g_strdup_vprintf(format, args), NULL, code};
    va_end(args);

    char *newline = strchr(verdict->found, '\n');

    if (newline) {
        verdict->fix = g_strdup(newline + 1);
        newline[newline[-1] == '.' ? -1 : 0] = '\0';
    }
    g_ptr_array_add(verdicts, verdict);
}

void vt_verdict_from_error(GPtrArray *verdicts, const char *id, enum vt_verdict_status status,
                           GError **error, const char *fine)
{
    if (*error)
        vt_verdict_add(verdicts, id, status, (*error)->code, "%s", (*error)->message);
    else
        vt_verdict_ok(verdicts, id, "%s", fine);
    g_clear_error(error);
}
