#include "host/cli/cli.h"
#include "host/cli/reload.h"
#include "host/cli/sections.h"

static void add_values(json_object *object, const struct vt_value *values)
{
    for (int key = 0; key < VT_N_KEYS; key++) {
        if (!values[key].text)
            continue;
        if (vt_key_is_number(key))
            vt_json_number(object, vt_key_name(key), values[key].number);
        else
            vt_json_text(object, vt_key_name(key),
                         vt_key_choices(key) ? vt_key_choices(key)[values[key].number]
                                             : values[key].text);
    }
}

static void print_json(const struct vt_config *config, bool is_compared)
{
    static const char *const kinds[] = {[VT_TARGET_PATTERN] = "pattern",
                                        [VT_TARGET_PROJECT_PATTERN] = "project-pattern",
                                        [VT_TARGET_NAME] = "name",
                                        [VT_TARGET_PROJECT] = "project",
                                        [VT_TARGET_UUID] = "uuid"};
    json_object *result = json_object_new_object(), *host = json_object_new_object();
    json_object *fleet = json_object_new_object();

    vt_json_append_texts(vt_json_array(result, "files"), config->files);
    vt_json_append_texts(vt_json_array(result, "warnings"), config->warnings);
    vt_json_bool(result, "compared_with_vms", is_compared);
    add_values(host, config->host);
    json_object_object_add(result, "host", host);
    add_values(fleet, config->fleet);
    json_object_object_add(result, "fleet", fleet);

    json_object *list = vt_json_array(result, "sections");

    for (unsigned i = 0; i < config->sections->len; i++) {
        const struct vt_section *section = config->sections->pdata[i];

        for (unsigned j = 0; j < section->targets->len; j++) {
            json_object *item = vt_json_item(list);

            vt_json_text(item, "kind", kinds[vt_section_target(section, j)->kind]);
            vt_json_text(item, "match", vt_section_target(section, j)->text);
            add_values(item, section->values);
        }
    }
    vt_json_print(result);
}

bool vt_command_config(struct vt_cli *cli, GError **error)
{
    if (!vt_cli_parse(cli, NULL, error))
        return false;
    if (g_str_equal(cli->arguments[0], "reload"))
        return vt_cli_reload(cli, error);
    if (!g_str_equal(cli->arguments[0], "check"))
        return vt_cli_fail_usage(cli, error, "the actions are check and reload");
    if (cli->arguments[1]) {
        g_free(cli->config_path);
        cli->config_path = g_strdup(cli->arguments[1]);
    }
    if (!vt_cli_read_config(cli, error))
        return false;

    g_autoptr(GError) unchecked = NULL;
    g_autoptr(vt_hv) hv = vt_hv_new(cli->uri, "", &unchecked);
    g_autoptr(GPtrArray) notes =
        hv ? vt_cli_check_sections(cli, hv, cli->arguments[1], &unchecked) : NULL;

    for (unsigned i = 0; notes && i < notes->len; i++) {
        vt_cli_warn(notes->pdata[i]);
        g_ptr_array_add(cli->config->warnings, g_strdup(notes->pdata[i]));
    }
    if (cli->json)
        print_json(cli->config, notes);
    else if (unchecked)
        printf("The sections were not compared with this host's VMs: %.*s\n",
               (int)strcspn(unchecked->message, "\n"), unchecked->message);
    for (unsigned i = 0; !cli->json && i < cli->config->files->len; i++)
        printf("%s can be used.\n", (char *)cli->config->files->pdata[i]);
    if (!cli->json && !cli->config->files->len)
        puts("There is no file in " VT_CONFIG_FOLDER ", so the defaults hold.");
    return true;
}
