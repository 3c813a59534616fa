#include "host/policy/audit.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define TIME_BYTES 27

const char *vt_audit_operation_of(json_object *request)
{
    const char *op = vt_json_get_text(request, "op") ?: "unknown";

    if (g_str_equal(op, "record") && !g_strcmp0(vt_json_get_text(request, "command"), "why"))
        return "why";
    if (g_str_equal(op, "keep") && !vt_json_get_flag(request, "keep"))
        return "release";
    /* The fleet's words for the same things. */
    if (g_str_equal(op, "trace"))
        return vt_json_get_flag(request, "snapshot") ? "snapshot" : "record";
    return g_str_equal(op, "fetch") ? "get" : op;
}

const char *vt_audit_operation_of_deletion(const char *cause)
{
    if (g_str_equal(cause, "age"))
        return "expire";
    return g_str_equal(cause, "quota") ? "evict" : "remove";
}

void vt_audit_add_parties(json_object *object, const struct vt_caller *caller,
                          const struct vt_subject *subject)
{
    vt_json_text(object, "user", caller->user);
    vt_json_number(object, "uid", caller->uid);
    vt_json_text(object, "login", caller->login);
    if (caller->fleet_request)
        vt_json_text(object, "fleet_request", caller->fleet_request);
    vt_subject_to_json(subject ?: &(struct vt_subject){0}, object);
}

json_object *vt_audit_base(const char *operation, const struct vt_caller *caller,
                           const struct vt_subject *subject, const struct vt_request *request)
{
    json_object *base = json_object_new_object();

    vt_json_text(base, "operation", operation);
    vt_audit_add_parties(base, caller, subject);
    if (request) {
        vt_json_text(base, "scope", request->has_scope ? vt_scope_names[request->scope] : NULL);
        vt_json_text(base, "reason", request->reason);
        vt_json_number(base, "window_ns", request->window_ns);
        vt_json_bool(base, "over_budget", request->over_budget);
    }
    return base;
}

void vt_audit_add_capture(json_object *base, json_object *description)
{
    vt_json_number(base, "window_ns", vt_json_get_number(description, "window_ns"));
    vt_json_text(base, "method", vt_json_get_text(description, "method"));
    vt_json_number(base, "trace_bytes", vt_json_get_number(description, "raw_bytes"));
    vt_json_number(base, "ram_bytes", vt_json_get_number(description, "ram_bytes"));
    vt_json_number_if(base, "shared_window_ns", vt_json_get_flag(description, "shared"),
                      vt_json_get_number(description, "shared_window_ns"));
    vt_json_text(base, "sha256", vt_json_get_text(description, "sha256"));
}

/* A hidden file beside the log has the time of the last record. That outlasts a rotation, and so
 * lets a reader tell that a file is missing, whatever the files are called. */
static int open_note(const char *path, int flags)
{
    g_autofree char *folder = g_path_get_dirname(path), *name = g_path_get_basename(path);
    g_autofree char *note = g_strdup_printf("%s/.%s.last", folder, name);

    return open(note, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
}

char *vt_audit_last_written(const char *path)
{
    int fd = open_note(path, O_RDONLY);
    char time[TIME_BYTES + 1] = "";

    if (fd < 0)
        return NULL;

    ssize_t count = read(fd, time, TIME_BYTES);

    close(fd);
    return count == TIME_BYTES && strspn(time, "0123456789-T:.Z") == TIME_BYTES ? g_strdup(time)
                                                                                : NULL;
}

/* After the log's sync, so it is never ahead of the log. One that is behind misses some gaps, and
 * invents none, so it needs no sync and its failure stops nothing. */
static void note_written(const char *path, const char *time)
{
    int fd = open_note(path, O_WRONLY | O_CREAT);

    if (fd < 0)
        return;

    G_GNUC_UNUSED ssize_t count = write(fd, time, strlen(time));

    close(fd);
}

/* Returns an errno. The lock keeps the records of this process in the order of their times. */
static int write_lines(int fd, const char *previous, const char *event, const GPtrArray *records,
                       char **time)
{
    static GMutex mutex;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autoptr(GString) lines = g_string_new(NULL);
    off_t size = lseek(fd, 0, SEEK_END);
    char last;

    *time = g_date_time_format(now, "%FT%T.%fZ");
    /* A full disk or a crash may have left half a line. */
    if (size > 0 && pread(fd, &last, 1, size - 1) == 1 && last != '\n')
        g_string_append_c(lines, '\n');
    for (unsigned i = 0; i < records->len; i++) {
        g_autoptr(json_object) record = json_object_new_object();

        vt_json_text(record, "time", *time);
        vt_json_text(record, "event", event);
        vt_json_merge(record, records->pdata[i]);
        if (previous && !i)
            vt_json_text(record, "previous", previous);
        g_string_append_printf(lines, "%s\n", vt_json_string(record));
    }

    ssize_t written = write(fd, lines->str, lines->len);

    if (written < 0)
        return errno;
    return (size_t)written == lines->len ? 0 : ENOSPC;
}

/* Opens the log anew each time, so that it can be rotated. Returns an errno. */
static int append(const char *path, const char *event, const GPtrArray *records)
{
    g_autofree char *folder = g_path_get_dirname(path);

    g_mkdir_with_parents(folder, 0700);

    int fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600);

    if (fd < 0)
        return errno;

    g_autofree char *previous = lseek(fd, 0, SEEK_END) ? NULL : vt_audit_last_written(path);
    g_autofree char *time = NULL;
    int errnum = write_lines(fd, previous, event, records, &time);

    if (!errnum && fdatasync(fd))
        errnum = errno;
    close(fd);
    if (!errnum)
        note_written(path, time);
    return errnum;
}

bool vt_audit_write_all(const char *path, const char *event, const GPtrArray *records,
                        GError **error)
{
    int errnum = records->len ? append(path, event, records) : 0;

    return !errnum ||
           vt_fail(error, VT_EXIT_REFUSED,
                   "the audit log %s cannot be written (%s), and nothing is done without it.\n%s",
                   path, g_strerror(errnum),
                   geteuid() ? "Run this as root, or start virt-traced and join the group " VT_GROUP
                               "."
                             : "Make room there, or set audit-log to a file that can be written.");
}

bool vt_audit_write(const struct vt_config *config, const char *event, json_object *base,
                    GError **error)
{
    g_autoptr(GPtrArray) records = g_ptr_array_new();

    g_ptr_array_add(records, base);
    return vt_audit_write_all(config->host[VT_KEY_AUDIT_LOG].text, event, records, error);
}

void vt_audit_error(const struct vt_config *config, json_object *base, const GError *error)
{
    g_autofree char *cause = g_strndup(error->message, strcspn(error->message, "\n"));

    vt_json_text(base, "cause", cause);
    vt_audit_write(config, error->code == VT_EXIT_REFUSED ? VT_AUDIT_REFUSAL : VT_AUDIT_FAILURE,
                   base, NULL);
}
