/* An input is a request to the agent, a newline, and the content of every file in the guest. */

#include "guest-agent/config.h"
#include "guest-agent/requests.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/tenant-world.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = memchr(data, '\n', size);

    if (!end)
        return 0;

    g_autofree char *request = g_strndup((const char *)data, end - data);

    tenant_file = fuzz_file(end + 1, data + size - end - 1);
    config = (struct config){true, true};
    config_read(NULL);

    json_object *reply = request_answer(request);

    g_assert(g_utf8_validate(json_object_to_json_string(reply), -1, NULL));
    json_object_put(reply);
    return 0;
}
