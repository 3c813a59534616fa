/* A VM from a libvirt domain, through supported calls only. */

#include "hv/files.h"
#include "hv/vm/libvirt/libvirt.h"

#include <stdlib.h>
#include <string.h>

#define CHANNEL "/domain/devices/channel[target/@name='" VT_AGENT_CHANNEL_NAME "']"
#define NOVA \
    "/domain/metadata/*[local-name()='instance' and contains(namespace-uri(), '/libvirt/nova/')]"
#define PROJECT NOVA "/*[local-name()='owner']/*[local-name()='project']"
#define LABEL "(/domain/metadata/*[namespace-uri()='urn:virt-trace:labels']/*[@name != ''])[%d]"
#define MAX_LABELS 64

/* The string value of an XPath expression; NULL if that is empty. */
G_GNUC_PRINTF(2, 3) static char *text_at(xmlXPathContextPtr xpath, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *expression = g_strdup_vprintf(format, args);
    va_end(args);

    xmlXPathObjectPtr result = vt_libvirt.xmlXPathConvertString(
        vt_libvirt.xmlXPathEval((const xmlChar *)expression, xpath));
    const xmlChar *value = result ? result->stringval : NULL;
    char *text = value && *value ? g_strdup((const char *)value) : NULL;

    vt_libvirt.xmlXPathFreeObject(result);
    return text;
}

/* Takes over `text`. */
static uint64_t to_number(char *text)
{
    g_autofree char *owned = text;

    return owned ? g_ascii_strtoull(owned, NULL, 0) : 0;
}

static bool holds(xmlXPathContextPtr xpath, const char *condition)
{
    return to_number(text_at(xpath, "number(boolean(%s))", condition));
}

/* libvirt prints all sizes in KiB. */
static void read_memory(struct vt_vm_memory *memory, xmlXPathContextPtr xpath)
{
    uint64_t bytes;

    memory->base_memory_bytes = to_number(text_at(xpath, "/domain/memory")) << 10;
    for (int i = 1;
         (bytes = to_number(text_at(xpath, "/domain/devices/memory[%d]/target/size", i)) << 10);
         i++) {
        struct vt_dimm dimm = {
            to_number(text_at(xpath, "/domain/devices/memory[%d]/address/@base", i)), bytes};

        memory->base_memory_bytes -= bytes;
        if (dimm.gpa)
            g_array_append_val(memory->dimms, dimm);
    }
    for (int i = 1;
         (bytes = to_number(text_at(xpath, "/domain/cpu/numa/cell[%d]/@memory", i)) << 10); i++)
        g_array_append_val(memory->backend_bytes, bytes);
    g_array_append_val(memory->backend_bytes, memory->base_memory_bytes);
}

static char **read_labels(xmlXPathContextPtr xpath)
{
    GPtrArray *pairs = g_ptr_array_new();
    char *name;

    for (int i = 1; i <= MAX_LABELS && (name = text_at(xpath, LABEL "/@name", i)); i++) {
        g_ptr_array_add(pairs, name);
        g_ptr_array_add(pairs, text_at(xpath, "normalize-space(" LABEL ")", i) ?: g_strdup(""));
    }
    g_ptr_array_add(pairs, NULL);
    return (char **)g_ptr_array_free(pairs, false);
}

bool vt_vm_read_xml(struct vt_vm *vm, const char *xml)
{
    if (!vt_libvirt_load(NULL))
        return false;

    xmlDocPtr document = vt_libvirt.xmlReadMemory(
        xml, strlen(xml), NULL, NULL, XML_PARSE_NONET | XML_PARSE_NOERROR | XML_PARSE_NOWARNING);

    if (!document)
        return false;

    xmlXPathContextPtr xpath = vt_libvirt.xmlXPathNewContext(document);

    vm->name = text_at(xpath, "/domain/name");
    vm->uuid = text_at(xpath, "/domain/uuid");
    vm->address = g_strdup(vm->uuid);
    vm->nova_name = text_at(xpath, NOVA "/*[local-name()='name']");
    vm->project = text_at(xpath, PROJECT "/@uuid");
    vm->project_name = text_at(xpath, PROJECT);
    vm->labels = read_labels(xpath);
    vm->kvm = holds(xpath, "/domain[@type='kvm']");
    vm->confidential = holds(xpath, "/domain/launchSecurity");
    vm->configured_vcpus = to_number(text_at(xpath, "/domain/vcpu/@current"));
    if (!vm->configured_vcpus)
        vm->configured_vcpus = to_number(text_at(xpath, "/domain/vcpu"));
    vm->has_agent_channel = holds(xpath, CHANNEL);
    vm->agent_connected = holds(xpath, CHANNEL "/target[@state='connected']");
    vm->agent_socket = text_at(xpath, CHANNEL "[@type='unix']/source[@mode='bind']/@path");
    vm->private->memory.machine = text_at(xpath, "/domain/os/type/@machine");
    vm->private->has_serial_controller =
        holds(xpath, "/domain/devices/controller[@type='virtio-serial']");
    read_memory(&vm->private->memory, xpath);

    vt_libvirt.xmlXPathFreeContext(xpath);
    vt_libvirt.xmlFreeDoc(document);
    return vm->name;
}

static pid_t read_pid(const struct vt_vm *vm)
{
    g_autofree char *uri =
        vt_libvirt.virConnectGetURI(vt_libvirt.virDomainGetConnect(vm->private->handle));

    if (uri && strstr(uri, "/session"))
        return vt_read_number(0, 10, "%s/libvirt/qemu/run/%s.pid", g_get_user_runtime_dir(),
                              vm->name);
    return vt_read_number(0, 10, "%s/run/libvirt/qemu/%s.pid", vm->private->root, vm->name);
}

static void free_domain(void *domain)
{
    vt_libvirt.virDomainFree(domain);
}

struct vt_vm *vt_vm_from_domain(virDomainPtr domain, const char *root, GError **error)
{
    g_autoptr(vt_vm) vm = vt_vm_new(root);
    g_autofree char *xml = vt_libvirt.virDomainGetXMLDesc(domain, 0);
    int state;

    if (!xml || vt_libvirt.virDomainGetState(domain, &state, NULL, 0) < 0 ||
        !vt_vm_read_xml(vm, xml)) {
        vt_hv_fail(error, VT_HV_ERROR_FAILED, "libvirt would not describe %s: %s.\nTry again.",
                   vt_libvirt.virDomainGetName(domain), vt_libvirt.virGetLastErrorMessage());
        return NULL;
    }
    vt_libvirt.virDomainRef(domain);
    vm->private->handle = domain;
    vm->private->free_handle = free_domain;
    if (state == VIR_DOMAIN_SHUTOFF)
        return g_steal_pointer(&vm);

    vm->run = vm->id = vt_libvirt.virDomainGetID(domain);
    vm->state =
        state == VIR_DOMAIN_PAUSED || state == VIR_DOMAIN_PMSUSPENDED || state == VIR_DOMAIN_CRASHED
            ? VT_VM_PAUSED
            : VT_VM_RUNNING;
    vm->pid = read_pid(vm);
    vt_vm_find_threads(vm);
    return g_steal_pointer(&vm);
}

bool vt_libvirt_read_ram(const struct vt_vm *vm, uint64_t gpa, void *bytes, size_t size)
{
    return !vt_libvirt.virDomainMemoryPeek(vm->private->handle, gpa, size, bytes,
                                           VIR_MEMORY_PHYSICAL);
}
