/* An input is an ELF file. */

#include "decoder/image/elf.h"
#include "guest-agent/elf-symbols.h"
#include "tests/fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Elf *elf = vt_elf_open(fuzz_file(data, size));

    if (!elf)
        return 0;

    struct vt_module *module = vt_module_new(0, "input", NULL);
    struct symtab table = {0};
    size_t cursor = 0;

    g_free(vt_elf_build_id(elf));
    vt_elf_add_symbols(elf, module);
    vt_module_find_symbol(module, 0x1000);
    vt_module_free(module);
    elf_read_symbols(elf, &table);
    json_object_put(symtab_page(&table, &cursor));
    symtab_clear(&table);
    elf_end(elf);
    return 0;
}
