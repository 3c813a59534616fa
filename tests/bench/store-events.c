/* bench-store-events FILE: host events stored for each second of CPU, by the writer and as the rows
 * of format 1. Prints the two rates and their bytes for each event, as JSON. */

#include "decoder/capture/writer.h"

#include <glib/gstdio.h>
#include <sqlite3.h>
#include <stdio.h>
#include <time.h>

#define N_VCPUS 32
#define EVENTS_PER_VCPU 32768
#define ROUNDS 3

/* What one drain of a ring gives. */
#define BATCH_EVENTS 256

#define N_SITES 200

/* A quarter of the exits are interrupts, which come at any address. One in eight is a halt, after
 * which the vCPU sleeps, and may wake on another CPU. */
static void make_events(struct vt_capture_event *events, GRand *random)
{
    static const int reasons[] = {12, 1, 1, 30, 32, 32, 48, 49};
    uint64_t tsc = UINT64_C(1) << 52;
    int cpu = 0;

    for (unsigned i = 0; i < EVENTS_PER_VCPU;) {
        int reason = reasons[g_rand_int_range(random, 0, G_N_ELEMENTS(reasons))];
        uint64_t offset = reason == 1 ? g_rand_int_range(random, 0, 1 << 24)
                                      : g_rand_int_range(random, 0, N_SITES) * 70001;
        bool sleeps = reason == 12 && i + 4 <= EVENTS_PER_VCPU;

        tsc += g_rand_int_range(random, 2000, 300000);
        events[i++] = (struct vt_capture_event){tsc, VT_EVENT_EXIT, cpu, reason,
                                                UINT64_C(0xffffffff81000000) + offset};
        if (sleeps) {
            tsc += g_rand_int_range(random, 2000, 9000);
            events[i++] = (struct vt_capture_event){tsc, VT_EVENT_SWITCH_OUT, cpu, -1, 0};
            tsc += g_rand_int_range(random, 9000, 900000);
            cpu = g_rand_boolean(random) ? cpu : g_rand_int_range(random, 0, 128);
            events[i++] = (struct vt_capture_event){tsc, VT_EVENT_SWITCH_IN, cpu, -1, 0};
        }
        tsc += g_rand_int_range(random, 2000, 20000);
        events[i++] = (struct vt_capture_event){tsc, VT_EVENT_ENTRY, cpu, -1, 0};
    }
}

static void store_blocks(const char *path, const struct vt_capture_event *events)
{
    g_autoptr(vt_writer) writer = vt_writer_create(path, NULL);

    for (unsigned vcpu = 0; vcpu < N_VCPUS; vcpu++)
        vt_writer_add_stream(writer, vcpu);
    for (size_t first = 0; first < EVENTS_PER_VCPU; first += BATCH_EVENTS)
        for (size_t vcpu = 0; vcpu < N_VCPUS; vcpu++)
            vt_writer_add_events(writer, vcpu, &events[vcpu * EVENTS_PER_VCPU + first],
                                 BATCH_EVENTS);
    if (!vt_writer_commit(writer, &(struct vt_capture_info){0}, NULL))
        g_error("cannot write %s", path);
}

static void insert_row(sqlite3_stmt *insert, const struct vt_capture_event *event)
{
    sqlite3_bind_int64(insert, 2, event->tsc);
    sqlite3_bind_text(insert, 3, vt_event_kind_names[event->kind], -1, SQLITE_STATIC);
    sqlite3_bind_int(insert, 4, event->cpu);
    sqlite3_bind_null(insert, 5);
    if (event->reason >= 0)
        sqlite3_bind_int64(insert, 5, event->reason);
    sqlite3_bind_null(insert, 6);
    if (event->ip)
        sqlite3_bind_int64(insert, 6, event->ip);
    if (sqlite3_step(insert) != SQLITE_DONE)
        g_error("cannot insert a row");
    sqlite3_reset(insert);
}

/* With the settings and the calls of format 1's writer, which made no checksums. */
static void store_rows(const char *path, const struct vt_capture_event *events)
{
    sqlite3 *db;
    sqlite3_stmt *insert;

    sqlite3_open_v2(path, &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
                    "unix-none");
    sqlite3_exec(db,
                 "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;"
                 "CREATE TABLE host_events (vcpu, tsc, kind, cpu, reason, ip)",
                 NULL, NULL, NULL);
    sqlite3_prepare_v2(db, "INSERT INTO host_events VALUES (?, ?, ?, ?, ?, ?)", -1, &insert, NULL);
    for (size_t first = 0; first < EVENTS_PER_VCPU; first += BATCH_EVENTS) {
        for (size_t vcpu = 0; vcpu < N_VCPUS; vcpu++) {
            sqlite3_bind_int64(insert, 1, vcpu);
            for (size_t i = first; i < first + BATCH_EVENTS; i++)
                insert_row(insert, &events[vcpu * EVENTS_PER_VCPU + i]);
        }
    }
    sqlite3_finalize(insert);
    sqlite3_exec(db, "COMMIT", NULL, NULL, NULL);
    sqlite3_close(db);
}

int main(int argc, char **argv)
{
    const double count = N_VCPUS * EVENTS_PER_VCPU;
    g_autofree struct vt_capture_event *events = g_new(struct vt_capture_event, count);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    double per_s[2] = {0}, bytes[2] = {0};

    if (argc != 2)
        g_error("name a file that may be written");
    for (size_t vcpu = 0; vcpu < N_VCPUS; vcpu++)
        make_events(&events[vcpu * EVENTS_PER_VCPU], random);
    for (unsigned i = 0; i < 2 * ROUNDS; i++) {
        clock_t began = clock();
        GStatBuf status;

        (i % 2 ? store_rows : store_blocks)(argv[1], events);

        double rate = count * CLOCKS_PER_SEC / (clock() - began);

        per_s[i % 2] = MAX(per_s[i % 2], rate);
        bytes[i % 2] = g_stat(argv[1], &status) ? 0 : status.st_size / count;
        g_unlink(argv[1]);
    }
    printf("{\"blocks\": [%f, %f], \"rows\": [%f, %f]}\n", per_s[0], bytes[0], per_s[1], bytes[1]);
    return 0;
}
