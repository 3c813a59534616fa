#include "host/worker/agent.h"
#include "tests/unit/support/peer.h"
#include "tests/unit/unit.h"

#include <sys/socket.h>

#define HELLO "{\"id\":ID,\"major\":1,\"minor\":7,\"anchors\":true,\"paging_levels\":5,\"new\":1}\n"

static struct vt_agent *talk_to(int timeout_ms, const char *const *replies)
{
    int pair[2];

    ck_assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    peer_serve(pair[1], pair[0], "tail of an old reply\"}\n{\"id\":1,\"major\":9}\n", replies);
    return vt_agent_new(pair[0], &(struct vt_agent_limits){timeout_ms, timeout_ms, timeout_ms});
}

#define TALK(timeout_ms, ...) talk_to(timeout_ms, (const char *const[]){__VA_ARGS__, NULL})

START_TEST(pages_of_symbols_with_hostile_names)
{
    g_autoptr(vt_agent) agent =
        TALK(60000, HELLO,
             "{\"id\":ID,\"table\":\"20 10 b\\u001b[0m\\tmod\\nnonsense\\n\",\"next\":5}\n",
             "{\"id\":ID,\"table\":\"10 ffffffffffffffff a b\\n\"}\n");
    struct vt_module *module = vt_module_new(0, "m", NULL);
    g_autoptr(GString) table = g_string_new(NULL);

    ck_assert(vt_agent_kernel_symbols(agent, false, table));
    vt_agent_parse_symbols(table->str, module);
    ck_assert_uint_eq(vt_agent_facts(agent)->paging_levels, 5);
    ck_assert_str_eq(vt_module_find_symbol(module, 0x1f)->name, "a b");
    ck_assert_str_eq(vt_module_find_symbol(module, 0x20)->name, "b\\x1b[0m");
    ck_assert_ptr_null(vt_module_find_symbol(module, 0x30));
    ck_assert_ptr_null(vt_agent_trouble(agent));
    vt_module_free(module);
}
END_TEST

/* Its lines are requests and replies in turn. */
static struct vt_agent *replay(const char *path)
{
    g_autofree char *text = NULL;

    ck_assert(g_file_get_contents(path, &text, NULL, NULL));

    g_auto(GStrv) lines = g_strsplit(g_strchomp(text), "\n", -1);
    g_auto(GStrv) replies = g_new0(char *, g_strv_length(lines) + 1);

    for (unsigned i = 1; i < g_strv_length(lines); i += 2)
        replies[i / 2] = g_strconcat("{\"id\":ID", strchr(lines[i], ','), "\n", NULL);
    return talk_to(60000, (const char *const *)replies);
}

START_TEST(an_agent_of_version_1)
{
    g_autoptr(vt_agent) agent = replay(VT_COMPAT_FOLDER "/1/agent.jsonl");
    g_autoptr(GPtrArray) processes = vt_agent_processes(agent, NULL, NULL);
    g_autoptr(GString) table = g_string_new(NULL);

    ck_assert_uint_eq(processes->len, 1);

    const struct vt_agent_process *process = processes->pdata[0];
    const struct vt_agent_map *map = (void *)process->maps->data;
    struct vt_module *module = vt_module_new(0, "m", NULL);

    ck_assert_str_eq(process->name, "exact");
    ck_assert(process->anchors->len == 8 && process->maps->len == 2);
    ck_assert_str_eq(map->path, "/usr/local/bin/exact");
    ck_assert_uint_eq(map->start - map->bias, 0x1000);
    ck_assert(vt_agent_symbols(agent, map->module, table));
    vt_agent_parse_symbols(table->str, module);
    ck_assert_str_eq(vt_module_find_symbol(module, 0x11d0)->name, "exact_leaf");
    ck_assert_ptr_null(vt_agent_trouble(agent));
    vt_module_free(module);
}
END_TEST

START_TEST(fields_of_the_wrong_type)
{
    g_autoptr(vt_agent) agent = TALK(
        60000, HELLO,
        "{\"id\":ID,\"processes\":[3,{\"pid\":\"x\"},{\"pid\":7,\"name\":[],\"anchors\":[1,[2]],"
        "\"maps\":[{\"start\":\"0x2\",\"end\":\"0x1\"},{\"start\":\"0x1\",\"end\":\"0x2\","
        "\"module\":\"\\\",\"}]}]}\n");
    g_autoptr(GPtrArray) processes = vt_agent_processes(agent, NULL, NULL);

    ck_assert_uint_eq(processes->len, 1);

    const struct vt_agent_process *process = processes->pdata[0];

    ck_assert(process->pid == 7 && !process->name && process->maps->len == 1);
    ck_assert_ptr_null(g_array_index(process->maps, struct vt_agent_map, 0).module);
}
END_TEST

static void assert_gives_up(struct vt_agent *agent, const char *why)
{
    g_autoptr(GPtrArray) processes = vt_agent_processes(agent, NULL, NULL);

    ck_assert_uint_eq(processes->len, 0);
    ck_assert_ptr_nonnull(strstr(vt_agent_trouble(agent), why));
    vt_agent_free(agent);
}

START_TEST(silent_endless_or_foreign_agents)
{
    assert_gives_up(TALK(100, NULL), "did not answer");
    assert_gives_up(TALK(300, HELLO, "garbage\n..."), "did not answer");
    assert_gives_up(
        TALK(60000, HELLO, "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx..."),
        "too much");
    assert_gives_up(TALK(60000, "{\"id\":ID,\"error\":{\"code\":\"version\"}}\n"),
                    "another version");
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("agent", pages_of_symbols_with_hostile_names, an_agent_of_version_1,
                    fields_of_the_wrong_type, silent_endless_or_foreign_agents);
}
