#include "host/policy/audit.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

json_object *vt_audit_base(const struct vt_caller *caller, const struct vt_subject *subject,
                           const struct vt_request *request)
{
    json_object *base = json_object_new_object();

    vt_json_text(base, "user", caller->user);
    vt_json_number(base, "uid", caller->uid);
    vt_json_text(base, "login", caller->login);
    if (caller->fleet_request)
        vt_json_text(base, "fleet_request", caller->fleet_request);
    vt_subject_to_json(subject ?: &(struct vt_subject){0}, base);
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
    vt_json_number(base, "trace_bytes", vt_json_get_number(description, "raw_bytes"));
    vt_json_number(base, "ram_bytes", vt_json_get_number(description, "ram_bytes"));
    vt_json_number_if(base, "shared_window_ns", vt_json_get_flag(description, "shared"),
                      vt_json_get_number(description, "shared_window_ns"));
    vt_json_text(base, "sha256", vt_json_get_text(description, "sha256"));
}

/* Opens it anew each time, so that it can be rotated. Returns an errno. */
static int append(const char *path, const char *record)
{
    g_autofree char *folder = g_path_get_dirname(path);
    struct stat status;
    char last = '\n';

    g_mkdir_with_parents(folder, 0700);

    int fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600);

    if (fd < 0)
        return errno;
    /* A full disk or a crash may have left half a line. */
    if (!fstat(fd, &status) && status.st_size && pread(fd, &last, 1, status.st_size - 1) != 1)
        last = '\n';

    g_autofree char *line = g_strconcat(last == '\n' ? "" : "\n", record, "\n", NULL);

    errno = ENOSPC;

    int errnum =
        write(fd, line, strlen(line)) == (ssize_t)strlen(line) && !fdatasync(fd) ? 0 : errno;

    close(fd);
    return errnum;
}

bool vt_audit_write(const struct vt_config *config, const char *event, json_object *base,
                    GError **error)
{
    const char *path = config->host[VT_KEY_AUDIT_LOG].text;
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *time = g_date_time_format(now, "%FT%T.%fZ");
    g_autoptr(json_object) record = json_object_new_object();

    vt_json_text(record, "time", time);
    vt_json_text(record, "event", event);
    vt_json_merge(record, base);

    int errnum = append(path, vt_json_string(record));

    return !errnum ||
           vt_fail(error, VT_EXIT_REFUSED,
                   "the audit log %s cannot be written (%s), and nothing is done without it.\n%s",
                   path, g_strerror(errnum),
                   geteuid() ? "Run this as root, or start virt-traced and join the group " VT_GROUP
                               "."
                             : "Make room there, or set audit-log to a file that can be written.");
}

void vt_audit_error(const struct vt_config *config, json_object *base, const GError *error)
{
    g_autofree char *cause = g_strndup(error->message, strcspn(error->message, "\n"));

    vt_json_text(base, "cause", cause);
    vt_audit_write(config, error->code == VT_EXIT_REFUSED ? VT_AUDIT_REFUSAL : VT_AUDIT_FAILURE,
                   base, NULL);
}

static char *rotated(const char *path, int age)
{
    return age ? g_strdup_printf("%s.%d", path, age) : g_strdup(path);
}

static bool read_log(const char *path, int age, void (*fn)(void *context, json_object *record),
                     void *context, size_t *n_damaged, GError **error)
{
    g_autofree char *name = rotated(path, age);
    g_autofree char *line = NULL;
    FILE *file = fopen(name, "re");
    size_t capacity = 0;

    /* The newest is missing from a rotation until the next record. */
    if (!file && (errno != ENOENT || age))
        return errno == ENOENT ||
               vt_fail(error, vt_hv_error_from_errno(errno),
                       "cannot read %s: %s.\nRun this as root.", name, g_strerror(errno));

    bool done = read_log(path, age + 1, fn, context, n_damaged, error);

    while (done && file && getline(&line, &capacity, file) > 0) {
        g_autoptr(json_object) record = json_tokener_parse(line);

        if (vt_json_get_text(record, "time") && vt_json_get_text(record, "event"))
            fn(context, record);
        else
            ++*n_damaged;
    }
    if (file)
        fclose(file);
    return done;
}

bool vt_audit_read(const struct vt_config *config, void (*fn)(void *context, json_object *record),
                   void *context, size_t *n_damaged, GError **error)
{
    return read_log(config->host[VT_KEY_AUDIT_LOG].text, 0, fn, context, n_damaged, error);
}
