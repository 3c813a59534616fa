#include "guest-agent/config.h"

#include "guest-agent/util.h"

#include <err.h>
#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t\r\n\"'"

struct config config = {true, true};

static char *trim(char *text)
{
    char *end = text + strlen(text);

    while (end > text && strchr(BLANKS, end[-1]))
        *--end = '\0';
    return text + strspn(text, BLANKS);
}

static bool is_one_of(const char *text, const char *const *words)
{
    while (*words && strcasecmp(text, *words) != 0)
        words++;
    return *words;
}

__attribute__((format(printf, 1, 2))) static bool complain(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vwarnx(format, arguments);
    va_end(arguments);
    return false;
}

static bool take_line(char *line, const char *path, unsigned number)
{
    line[strcspn(line, "#;")] = '\0';

    const char *key = trim(strsep(&line, "="));
    const char *value = line ? trim(line) : "";
    bool *setting = !strcasecmp(key, "user-names")   ? &config.user_names
                    : !strcasecmp(key, "user-files") ? &config.user_files
                                                     : NULL;

    if (!*key && !line)
        return true;
    if (!setting)
        return complain("%s, line %u: there is no setting '%s'.\nUse user-names or user-files.",
                        path, number, key);
    *setting = is_one_of(value, (const char *[]){"yes", "true", "on", "1", NULL});
    return *setting || is_one_of(value, (const char *[]){"no", "false", "off", "0", NULL}) ||
           complain("%s, line %u: %s cannot be '%s'.\nUse yes or no.", path, number, key, value);
}

bool config_read(const char *path)
{
    const char *name = path ?: CONFIG_PATH;
    AUTO_FCLOSE FILE *file = fopen(name, "re");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    ssize_t length;

    if (!file && !path && errno == ENOENT)
        return true;
    for (unsigned number = 1; file && (length = getline(&line, &capacity, file)) > 0; number++) {
        if (strlen(line) != (size_t)length)
            return complain("%s is not plain text.\nSave it as UTF-8.", name);
        if (!take_line(line + (strncmp(line, "\xef\xbb\xbf", 3) ? 0 : 3), name, number))
            return false;
    }
    return (file && !ferror(file)) ||
           complain("cannot read %s: %s.\nCheck its name, and run the agent as root.", name,
                    strerror(errno));
}
