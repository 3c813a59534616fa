#include "host/cli/json.h"

#include <stdio.h>

void vt_json_print(json_object *object)
{
    puts(vt_json_string(object));
    json_object_put(object);
}

void vt_json_print_open(json_object *object)
{
    const char *text = vt_json_string(object);

    fwrite(text, 1, strlen(text) - 1, stdout);
    json_object_put(object);
}

void vt_json_open_list(const char *key)
{
    printf(",\"%s\":[", key);
}

void vt_json_print_item(json_object *item, size_t index)
{
    if (index)
        putchar(',');
    fputs(vt_json_string(item), stdout);
    json_object_put(item);
}
