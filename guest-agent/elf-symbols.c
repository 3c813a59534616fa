#include "guest-agent/elf-symbols.h"

#include "guest-agent/util.h"

#include <gelf.h>
#include <string.h>
#include <sys/param.h>

/* Any user can run a file whose headers point at the same bytes again and again. */
#define MAX_SEGMENTS 64
#define MAX_AUGMENTATION_BYTES 16

enum rank {
    RANK_SIZED,
    RANK_LABEL,
    RANK_PLT,
    RANK_UNWIND
};

static void add_symbols(Elf *elf, Elf_Data *data, size_t names, struct symtab *table)
{
    GElf_Sym symbol;

    for (int i = 0; !symtab_is_full(table) && gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(elf, names, symbol.st_name);
        int type = GELF_ST_TYPE(symbol.st_info);
        GElf_Shdr section;

        if (!name || !*name || (type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE) ||
            !gelf_getshdr(elf_getscn(elf, symbol.st_shndx), &section) ||
            !(section.sh_flags & SHF_EXECINSTR))
            continue;
        symtab_add(table, (struct symbol){.address = symbol.st_value,
                                          .size = symbol.st_size,
                                          .limit = section.sh_addr + section.sh_size,
                                          .rank = symbol.st_size ? RANK_SIZED : RANK_LABEL,
                                          .name = escape_name(name)});
    }
}

/* The GOT slots that the dynamic linker fills with a function's address, as a table. */
static void add_slots(Elf *elf, Elf_Data *data, size_t symbols, struct symtab *slots)
{
    Elf_Scn *section = elf_getscn(elf, symbols);
    GElf_Shdr header;
    GElf_Rela rela;
    GElf_Sym symbol;

    if (!gelf_getshdr(section, &header))
        return;
    for (int i = 0; !symtab_is_full(slots) && gelf_getrela(data, i, &rela); i++) {
        uint64_t type = GELF_R_TYPE(rela.r_info);
        const char *name;
        char text[1024];

        if ((type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) ||
            !gelf_getsym(elf_getdata(section, NULL), GELF_R_SYM(rela.r_info), &symbol) ||
            !(name = elf_strptr(elf, header.sh_link, symbol.st_name)))
            continue;
        snprintf(text, sizeof text, "%.1000s@plt", name);
        symtab_add(slots,
                   (struct symbol){.address = rela.r_offset, .size = 8, .name = escape_name(text)});
    }
}

static int compare_slot(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key, slot = ((const struct symbol *)element)->address;

    return address < slot ? -1 : address > slot;
}

static int32_t read_s32(const uint8_t *bytes)
{
    int32_t value;

    memcpy(&value, bytes, sizeof value);
    return value;
}

/* A stub is named after the slot in its "jmp *slot(%rip)". */
static void add_stubs(const GElf_Shdr *header, const Elf_Data *data, const struct symtab *slots,
                      struct symtab *table)
{
    size_t step = header->sh_entsize == 16 ? 16 : 8;

    for (size_t at = 0; data->d_buf && at + step <= data->d_size && !symtab_is_full(table);
         at += step) {
        const uint8_t *stub = (const uint8_t *)data->d_buf + at;
        const uint8_t *jump = memmem(stub, step - 4, "\xff\x25", 2);
        const struct symbol *slot = NULL;

        if (jump && slots->count) {
            uint64_t address = header->sh_addr + at + (jump - stub) + 6 + read_s32(jump + 2);

            slot = bsearch(&address, slots->symbols, slots->count, sizeof *slot, compare_slot);
        }
        symtab_add(table, (struct symbol){.address = header->sh_addr + at,
                                          .size = step,
                                          .rank = RANK_PLT,
                                          .name = must(strdup(slot ? slot->name : ""))});
    }
}

/* The file's bytes at a virtual address, if it has `size` of them. */
static const uint8_t *bytes_at(Elf *elf, uint64_t address, uint64_t size)
{
    size_t file_bytes = 0;
    const uint8_t *file = (const uint8_t *)elf_rawfile(elf, &file_bytes);
    GElf_Phdr segment;

    for (int i = 0; file && i < MAX_SEGMENTS && gelf_getphdr(elf, i, &segment); i++) {
        uint64_t offset = address - segment.p_vaddr + segment.p_offset;

        if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
            return offset <= file_bytes && size <= file_bytes - offset ? file + offset : NULL;
    }
    return NULL;
}

static void add_bounds(const uint8_t *fde, uint64_t fde_address, struct symtab *table)
{
    if (read_s32(fde + 12) > 0)
        symtab_add(table, (struct symbol){.address = fde_address + 8 + read_s32(fde + 8),
                                          .size = read_s32(fde + 12),
                                          .rank = RANK_UNWIND,
                                          .name = must(strdup(""))});
}

/* Whether a CIE's FDEs give their starts as 32 bits, relative to themselves. On x86, each of the
 * four fields after the augmentation string is one byte, and the encoding comes last in its data.
 */
static bool has_usual_encoding(const uint8_t *cie, size_t size)
{
    const uint8_t *letters = cie + 9;
    const uint8_t *end =
        size > 9 ? memchr(letters, 0, MIN(size - 9, MAX_AUGMENTATION_BYTES)) : NULL;

    return end && letters[0] == 'z' && memchr(letters, 'R', end - letters) &&
           cie + size - end > 4 && cie + size - end > 4 + end[4] && end[4 + end[4]] == 0x1b;
}

/* A static program has no index of its .eh_frame. */
static void add_unwind_section(const Elf_Data *data, uint64_t base, struct symtab *table)
{
    const uint8_t *bytes = data->d_buf;

    for (size_t at = 0; bytes && at + 16 <= data->d_size;
         at += 4 + (size_t)(uint32_t)read_s32(bytes + at)) {
        size_t back = (uint32_t)read_s32(bytes + at + 4);

        if (read_s32(bytes + at) >= 12 && back > 4 && back <= at + 4 &&
            has_usual_encoding(bytes + at + 4 - back, back - 4))
            add_bounds(bytes + at, base + at, table);
    }
}

/* Reads .eh_frame_hdr in the one encoding that x86 linkers write (LSB, "Exception Frames"). An
 * FDE is used only if its own start, read as that encoding, agrees with the index. */
static void add_unwind_entries(Elf *elf, uint64_t base, struct symtab *table)
{
    const uint8_t *header = bytes_at(elf, base, 12);

    if (!header || memcmp(header, "\x01\x1b\x03\x3b", 4) != 0)
        return;

    uint64_t count = (uint32_t)read_s32(header + 8);
    const uint8_t *index = bytes_at(elf, base + 12, count * 8);

    for (uint64_t i = 0; index && i < count; i++) {
        uint64_t start = base + read_s32(index + 8 * i);
        uint64_t entry = base + read_s32(index + 8 * i + 4);
        const uint8_t *fde = bytes_at(elf, entry, 16);

        if (fde && entry + 8 + read_s32(fde + 8) == start)
            add_bounds(fde, entry, table);
    }
}

/* Whether reading each section once takes time in proportion to the file. libelf searches a table
 * of strings that does not end in a NUL for each name. */
static bool has_sane_sections(Elf *elf)
{
    size_t left_bytes = 0;
    GElf_Shdr header;

    elf_rawfile(elf, &left_bytes);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_type == SHT_NOBITS || !header.sh_size)
            continue;
        if (__builtin_sub_overflow(left_bytes, header.sh_size, &left_bytes) ||
            (header.sh_type == SHT_STRTAB &&
             !elf_strptr(elf, elf_ndxscn(section), header.sh_size - 1)))
            return false;
    }
    return true;
}

void elf_read_symbols(Elf *elf, struct symtab *table)
{
    struct symtab slots = {0};
    size_t names = 0;
    GElf_Shdr header;
    GElf_Phdr segment;
    Elf_Data *data;

    if (!has_sane_sections(elf))
        return;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || !(data = elf_getdata(section, NULL)))
            continue;
        if (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM)
            add_symbols(elf, data, header.sh_link, table);
        else if (header.sh_type == SHT_RELA)
            add_slots(elf, data, header.sh_link, &slots);
    }
    symtab_finish(&slots);

    bool is_indexed = false;

    for (int i = 0; !is_indexed && gelf_getphdr(elf, i, &segment); i++) {
        is_indexed = segment.p_type == PT_GNU_EH_FRAME;
        if (is_indexed)
            add_unwind_entries(elf, segment.p_vaddr, table);
    }
    elf_getshdrstrndx(elf, &names);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *name =
            gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;

        if (name && !strncmp(name, ".plt", 4) && (data = elf_getdata(section, NULL)))
            add_stubs(&header, data, &slots, table);
        if (name && !is_indexed && !strcmp(name, ".eh_frame") &&
            (data = elf_getdata(section, NULL)))
            add_unwind_section(data, header.sh_addr, table);
    }
    symtab_clear(&slots);
    symtab_finish(table);
}
