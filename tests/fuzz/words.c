/* An input is a text, which is read as each of the small things that users type. */

#include "decoder/image/kallsyms-text.h"
#include "decoder/image/module.h"
#include "decoder/text.h"
#include "host/fleet/labels.h"
#include "host/service/wire.h"
#include "host/trigger/trigger.h"
#include "host/values.h"
#include "tests/fuzz/target.h"

static void read_as_values(const char *text)
{
    G_GNUC_UNUSED g_autoptr(GArray) list = vt_parse_list("", text, NULL);
    struct sockaddr_storage address;
    uint64_t size;
    int64_t time;

    vt_parse_duration("", text, &time, NULL);
    vt_parse_date("", text, &time, NULL);
    vt_parse_moment("", text, &time, NULL);
    vt_parse_size("", text, &size, NULL);
    vt_parse_address("", text, &size, NULL);
    vt_parse_listener("", text, &address, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size), *safe = vt_printable(text);
    G_GNUC_UNUSED g_autoptr(vt_trigger) trigger = vt_trigger_parse(text, NULL);
    g_autoptr(GArray) selector = vt_selector_parse(text, NULL);
    g_autoptr(json_object) labels = json_object_new_object(), asked = vt_json_parse(text, 100);
    struct vt_module *kernel = vt_module_new(0, VT_KERNEL_MODULE, NULL);
    struct vt_request request = {0};

    g_assert(g_utf8_validate(safe, -1, NULL) && !strpbrk(safe, "\x1b\n"));
    read_as_values(text);
    vt_labels_parse(labels, "", text, NULL);
    if (selector)
        vt_selector_matches(selector, labels);
    vt_module_add_kallsyms(kernel, text);
    vt_module_free(kernel);
    if (asked)
        vt_request_from_json(&request, asked, NULL);
    if (request.vcpus)
        g_array_unref((GArray *)request.vcpus);
    return 0;
}
