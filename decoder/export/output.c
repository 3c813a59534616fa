#include "decoder/export/output.h"

#include "decoder/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

struct vt_output {
    char *name;      /* as the user gave it */
    char *target;    /* NULL for stdout, and in a folder */
    char *temporary; /* NULL once it is committed */
    FILE *file;
    GPtrArray *members;    /* of a folder */
    bool is_within;        /* the folder was there before, and holds the temporary one */
    struct vt_output *top; /* itself, or its folder: that keeps the failure */
    int errnum;
};

/* Those that have a temporary name. The lock covers what is done to the names. A thread that
 * holds it may run out of memory, and then abandons them all. */
static GSList *unfinished;
static GRecMutex lock;

static void unlist(struct vt_output *output)
{
    unfinished = g_slist_remove(unfinished, output);
    g_clear_pointer(&output->temporary, g_free);
}

static void remove_temporary(const struct vt_output *output)
{
    for (unsigned i = 0; output->members && i < output->members->len; i++)
        unlink(((const struct vt_output *)output->members->pdata[i])->temporary);
    (void)remove(output->temporary);
}

void vt_output_abandon_all(void)
{
    g_rec_mutex_lock(&lock);
    for (const GSList *item = unfinished; item; item = item->next)
        remove_temporary(item->data);
}

static struct vt_output *output_new(const char *name)
{
    struct vt_output *output = g_new0(struct vt_output, 1);

    output->name = g_strdup(name);
    output->top = output;
    return output;
}

/* A rename would replace a link itself. */
static char *resolve(const char *path)
{
    return realpath(path, NULL) ?: g_canonicalize_filename(path, NULL);
}

static void take_descriptor(struct vt_output *output, int fd)
{
    output->file = fdopen(fd, "w");
    if (!output->file) {
        vt_output_fail(output, errno);
        close(fd);
    }
}

struct vt_output *vt_output_new_file(const char *path, GError **error)
{
    bool is_stdout = g_str_equal(path, VT_OUTPUT_STDOUT);
    g_autoptr(vt_output) output = output_new(is_stdout ? "the output" : path);

    if (is_stdout) {
        output->file = stdout;
        return g_steal_pointer(&output);
    }
    if (!*path || g_str_has_suffix(path, "/")) {
        (void)vt_decoder_fail(error, "'%s' is not the name of a file.\nName one with -o.", path);
        return NULL;
    }
    output->target =
        g_file_test(path, G_FILE_TEST_IS_SYMLINK) ? realpath(path, NULL) : g_strdup(path);
    if (!output->target) {
        (void)vt_decoder_fail(
            error, "cannot write %s: it is a link that leads to no file.\nName a file with -o.",
            path);
        return NULL;
    }

    G_GNUC_UNUSED g_autoptr(GRecMutexLocker) locker = g_rec_mutex_locker_new(&lock);
    int fd = vt_file_begin(output->target, &output->temporary, error);

    if (fd < 0)
        return NULL;
    unfinished = g_slist_prepend(unfinished, output);
    take_descriptor(output, fd);
    return g_steal_pointer(&output);
}

static bool is_free_for_folder(const char *path)
{
    g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
    struct stat status;

    return folder ? !g_dir_read_name(folder) : lstat(path, &status) != 0;
}

static bool fail_taken(const struct vt_output *folder, GError **error)
{
    return vt_decoder_fail(error, "%s exists already.\nName a new or empty folder with -o.",
                           folder->name);
}

struct vt_output *vt_output_new_folder(const char *path, GError **error)
{
    g_autoptr(vt_output) output = output_new(path);

    output->target = resolve(path);
    output->members = g_ptr_array_new_with_free_func((GDestroyNotify)vt_output_free);
    if (!is_free_for_folder(output->target)) {
        fail_taken(output, error);
        return NULL;
    }

    output->is_within = g_file_test(output->target, G_FILE_TEST_IS_DIR);

    g_autofree char *parent =
        output->is_within ? g_strdup(output->target) : g_path_get_dirname(output->target);
    g_autofree char *temporary = g_build_filename(parent, ".virt-trace-XXXXXX", NULL);
    G_GNUC_UNUSED g_autoptr(GRecMutexLocker) locker = g_rec_mutex_locker_new(&lock);

    if (!g_mkdtemp(temporary)) {
        vt_decoder_fail_file(error, "write", path, errno);
        return NULL;
    }
    output->temporary = g_steal_pointer(&temporary);
    unfinished = g_slist_prepend(unfinished, output);
    return g_steal_pointer(&output);
}

struct vt_output *vt_output_add(struct vt_output *folder, const char *name)
{
    struct vt_output *member = output_new(name);
    G_GNUC_UNUSED g_autoptr(GRecMutexLocker) locker = g_rec_mutex_locker_new(&lock);

    member->top = folder;
    member->temporary = g_build_filename(folder->temporary, name, NULL);

    int fd = open(member->temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (fd < 0)
        vt_output_fail(member, errno);
    else
        take_descriptor(member, fd);
    g_ptr_array_add(folder->members, member);
    return member;
}

void vt_output_close(struct vt_output *file)
{
    FILE *stream = g_steal_pointer(&file->file);

    if (stream && (stream == stdout ? fflush(stream) : fclose(stream)))
        vt_output_fail(file, errno);
}

void vt_output_write(struct vt_output *file, const void *bytes, size_t size_bytes)
{
    if (size_bytes && !vt_output_has_failed(file) &&
        fwrite_unlocked(bytes, 1, size_bytes, file->file) != size_bytes)
        vt_output_fail(file, errno);
}

void vt_output_text(struct vt_output *file, const char *text)
{
    vt_output_write(file, text, strlen(text));
}

void vt_output_printf(struct vt_output *file, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);

    vt_output_text(file, text);
}

const char *vt_output_temporary_path(const struct vt_output *output)
{
    return output->temporary;
}

void vt_output_fail(struct vt_output *output, int errnum)
{
    output->top->errnum = output->top->errnum ?: errnum ?: EIO;
}

bool vt_output_has_failed(const struct vt_output *output)
{
    return output->top->errnum;
}

/* Replacing a folder would strand a shell that is in it, and fails on a mount point. Returns as
 * rename() does. After a failure, remove_temporary() also finds the files that were moved. */
static int move_members_up(struct vt_output *folder)
{
    g_autoptr(GDir) names = g_dir_open(folder->target, 0, NULL);

    if (names && g_dir_read_name(names) && g_dir_read_name(names)) {
        errno = ENOTEMPTY;
        return -1;
    }
    for (unsigned i = 0; i < folder->members->len; i++) {
        struct vt_output *member = folder->members->pdata[i];
        g_autofree char *path = g_build_filename(folder->target, member->name, NULL);

        if (rename(member->temporary, path))
            return -1;
        g_free(member->temporary);
        member->temporary = g_steal_pointer(&path);
    }
    return rmdir(folder->temporary);
}

bool vt_output_commit(struct vt_output *output, GError **error)
{
    GPtrArray *members = output->members;

    /* It may replace an older export, which a crash must not turn into an empty file. */
    if (output->file && output->temporary && (fflush(output->file) || fsync(fileno(output->file))))
        vt_output_fail(output, errno);
    vt_output_close(output);
    for (unsigned i = 0; members && i < members->len; i++)
        vt_output_close(members->pdata[i]);

    G_GNUC_UNUSED g_autoptr(GRecMutexLocker) locker = g_rec_mutex_locker_new(&lock);

    if (!output->errnum && output->temporary &&
        (members && output->is_within ? move_members_up(output)
                                      : rename(output->temporary, output->target))) {
        if (members && (errno == ENOTEMPTY || errno == EEXIST || errno == ENOTDIR))
            return fail_taken(output, error);
        vt_output_fail(output, errno);
    }
    if (output->errnum)
        return vt_decoder_fail_file(error, "write", output->name, output->errnum);
    unlist(output);
    return true;
}

void vt_output_free(struct vt_output *output)
{
    vt_output_close(output);
    if (output->top == output && output->temporary) {
        G_GNUC_UNUSED g_autoptr(GRecMutexLocker) locker = g_rec_mutex_locker_new(&lock);

        remove_temporary(output);
        unlist(output);
    }
    g_clear_pointer(&output->members, g_ptr_array_unref);
    g_free(output->temporary);
    g_free(output->target);
    g_free(output->name);
    g_free(output);
}
