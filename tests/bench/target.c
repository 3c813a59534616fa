#include "tests/bench/target.h"

#include <stdio.h>

void bench_target(const char *name, const char *wanted, bool met, const char *figure_format, ...)
{
    const char *folder = g_getenv("VT_BENCH_FOLDER"), *verdict = met ? "met" : "MISSED";
    va_list arguments;

    va_start(arguments, figure_format);

    g_autofree char *figure = g_strdup_vprintf(figure_format, arguments);

    va_end(arguments);
    printf("%s: %s. The target is %s: %s.\n", name, figure, wanted, verdict);
    if (!folder)
        return;

    g_autofree char *path = g_build_filename(folder, "targets", NULL);
    FILE *table = fopen(path, "ae");

    if (!table || fprintf(table, "%s\t%s\t%s\t%s\n", name, wanted, figure, verdict) < 0 ||
        fclose(table))
        g_error("cannot write %s", path);
}
