/* libdw interprets the entries, but wants a whole ELF file. So it is given a small one for each
 * address, which holds just that function's entry (FDE) and the common entry (CIE) that it names.
 */

#include "decoder/unwind/eh-frame.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CIE_BYTES 256
#define MAX_FDE_BYTES (64u << 10)
#define MAX_UNINDEXED_ENTRIES (1u << 20)

/* libdw allocates room for every register up to the highest, again for each remembered state. */
#define MAX_REGISTER 127
#define MAX_REMEMBERED_STATES 16

/* Version 1, in the one encoding that x86 linkers write. */
#define INDEX_MAGIC "\x01\x1b\x03\x3b"
#define INDEX_HEADER_BYTES 12

/* An FDE's length, the way back to its CIE, and its function's start and size. */
struct fde_header {
    uint32_t length, cie_distance;
    int32_t start, size_bytes;
};

struct function {
    uint64_t start, fde;
};

struct vt_eh_frame {
    struct vt_eh_frame_extents extents;
    vt_eh_frame_read_fn *read;
    void *context;
    GArray *functions; /* of a file with no index, once they are wanted */
};

struct small_file {
    Elf64_Ehdr header;
    Elf64_Shdr sections[3];
    char names[16];
    uint8_t entries[];
};

struct vt_eh_frame *vt_eh_frame_new(const struct vt_eh_frame_extents *extents,
                                    vt_eh_frame_read_fn *read, void *context)
{
    elf_version(EV_CURRENT);
    return g_memdup2(&(struct vt_eh_frame){*extents, read, context, NULL},
                     sizeof(struct vt_eh_frame));
}

void vt_eh_frame_free(struct vt_eh_frame *eh_frame)
{
    g_clear_pointer(&eh_frame->functions, g_array_unref);
    g_free(eh_frame);
}

static int compare_functions(const void *left, const void *right)
{
    const struct function *a = left, *b = right;

    return a->start < b->start ? -1 : a->start > b->start;
}

/* A static program has no index. An entry in another encoding gets a wrong place here, which does
 * no harm: libdw checks that it covers the address. */
static void list_functions(struct vt_eh_frame *it, int64_t *budget)
{
    struct fde_header fde;

    it->functions = g_array_new(false, false, sizeof(struct function));
    for (uint64_t at = 0, count = 0;
         count < MAX_UNINDEXED_ENTRIES && at + sizeof fde <= it->extents.table_bytes &&
         it->read(it->context, it->extents.table + at, &fde, sizeof fde) && fde.length;
         at += sizeof fde.length + fde.length, count++) {
        uint64_t address = it->extents.table + at;
        struct function function = {address + offsetof(struct fde_header, start) + fde.start,
                                    address};

        *budget -= sizeof fde;
        if (fde.cie_distance)
            g_array_append_val(it->functions, function);
    }
    g_array_sort(it->functions, compare_functions);
}

static uint64_t count_functions(struct vt_eh_frame *it, int64_t *budget)
{
    uint32_t header[INDEX_HEADER_BYTES / sizeof(uint32_t)];

    if (!it->extents.index_bytes && !it->functions)
        list_functions(it, budget);
    if (it->functions)
        return it->functions->len;
    return it->read(it->context, it->extents.index, header, sizeof header) &&
                   !memcmp(header, INDEX_MAGIC, strlen(INDEX_MAGIC))
               ? header[2]
               : 0;
}

static bool get_function(const struct vt_eh_frame *it, uint64_t number, struct function *function)
{
    uint64_t index = it->extents.index;
    int32_t pair[2];

    if (it->functions) {
        *function = g_array_index(it->functions, struct function, number);
        return true;
    }
    if (!it->read(it->context, index + INDEX_HEADER_BYTES + number * sizeof pair, pair,
                  sizeof pair))
        return false;
    *function = (struct function){index + pair[0], index + pair[1]};
    return true;
}

/* The entry of the last function that starts at the address or before it; or 0. */
static uint64_t find_fde(struct vt_eh_frame *it, uint64_t address, int64_t *budget)
{
    struct function function;
    uint64_t fde = 0;

    for (uint64_t low = 0, high = count_functions(it, budget); low < high;) {
        uint64_t middle = (low + high) / 2;

        if (!get_function(it, middle, &function))
            return 0;
        if (function.start > address) {
            high = middle;
        } else {
            low = middle + 1;
            fde = function.fde;
        }
    }
    return fde;
}

/* The FDE keeps its address, to which its function's start is relative. */
static struct small_file *make_file(const struct vt_eh_frame *it, uint64_t fde_address,
                                    size_t *cie_bytes, size_t *fde_bytes)
{
    static const char names[] = "\0.eh_frame";
    struct fde_header fde;
    uint32_t cie_length;

    if (!it->read(it->context, fde_address, &fde, sizeof fde) || !fde.cie_distance ||
        fde.length > MAX_FDE_BYTES || fde.length + sizeof fde.length < sizeof fde)
        return NULL;

    uint64_t cie_address = fde_address + sizeof fde.length - fde.cie_distance;

    if (!it->read(it->context, cie_address, &cie_length, sizeof cie_length) ||
        cie_length > MAX_CIE_BYTES)
        return NULL;
    *cie_bytes = sizeof cie_length + cie_length;
    *fde_bytes = sizeof fde.length + fde.length;

    /* Zeros follow, which end the table. */
    size_t size = *cie_bytes + *fde_bytes + sizeof(uint64_t);
    g_autofree struct small_file *file = g_malloc0(sizeof *file + size);

    if (!it->read(it->context, cie_address, file->entries, *cie_bytes) ||
        !it->read(it->context, fde_address, file->entries + *cie_bytes, *fde_bytes))
        return NULL;
    memcpy(file->entries, &cie_length, sizeof cie_length);
    fde.cie_distance = *cie_bytes + sizeof fde.length;
    memcpy(file->entries + *cie_bytes, &fde, sizeof fde);
    memcpy(file->names, names, sizeof names);
    file->header = (Elf64_Ehdr){
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_DYN,
        .e_machine = EM_X86_64,
        .e_version = EV_CURRENT,
        .e_shoff = offsetof(struct small_file, sections),
        .e_ehsize = sizeof file->header,
        .e_shentsize = sizeof *file->sections,
        .e_shnum = G_N_ELEMENTS(file->sections),
        .e_shstrndx = 1};
    file->sections[1] = (Elf64_Shdr){.sh_type = SHT_STRTAB,
                                     .sh_offset = offsetof(struct small_file, names),
                                     .sh_size = sizeof names};
    file->sections[2] = (Elf64_Shdr){.sh_name = 1,
                                     .sh_type = SHT_PROGBITS,
                                     .sh_addr = fde_address - *cie_bytes,
                                     .sh_offset = offsetof(struct small_file, entries),
                                     .sh_size = size};
    return g_steal_pointer(&file);
}

struct cursor {
    const uint8_t *at, *end;
    unsigned n_remembered;
};

/* UINT64_MAX if it is cut short, or too long. */
static uint64_t take_number(struct cursor *cursor)
{
    uint64_t number = 0;

    for (unsigned shift = 0; shift < 63 && cursor->at < cursor->end; shift += 7) {
        number |= (uint64_t)(*cursor->at & 0x7f) << shift;
        if (*cursor->at++ < 0x80)
            return number;
    }
    return UINT64_MAX;
}

/* `operand` is r for a register, n for a number, b for a block, or a digit for so many bytes. */
static bool skip_operand(struct cursor *cursor, char operand)
{
    uint64_t number = g_ascii_isdigit(operand) ? (uint64_t)(operand - '0') : take_number(cursor);

    if (operand == 'r' || operand == 'n')
        return number <= (operand == 'r' ? MAX_REGISTER : UINT64_MAX - 1);
    if (number > (uint64_t)(cursor->end - cursor->at))
        return false;
    cursor->at += number;
    return true;
}

/* Whether the instructions can be interpreted in a time that is proportional to their size. */
static bool are_modest(struct cursor *cursor)
{
    static const char *const operands[DW_CFA_advance_loc] = {
        [DW_CFA_nop] = "",
        [DW_CFA_advance_loc1] = "1",
        [DW_CFA_advance_loc2] = "2",
        [DW_CFA_advance_loc4] = "4",
        [DW_CFA_offset_extended] = "rn",
        [DW_CFA_restore_extended] = "r",
        [DW_CFA_undefined] = "r",
        [DW_CFA_same_value] = "r",
        [DW_CFA_register] = "rr",
        [DW_CFA_remember_state] = "",
        [DW_CFA_restore_state] = "",
        [DW_CFA_def_cfa] = "rn",
        [DW_CFA_def_cfa_register] = "r",
        [DW_CFA_def_cfa_offset] = "n",
        [DW_CFA_def_cfa_expression] = "b",
        [DW_CFA_expression] = "rb",
        [DW_CFA_offset_extended_sf] = "rn",
        [DW_CFA_def_cfa_sf] = "rn",
        [DW_CFA_def_cfa_offset_sf] = "n",
        [DW_CFA_val_offset] = "rn",
        [DW_CFA_val_offset_sf] = "rn",
        [DW_CFA_val_expression] = "rb",
        [DW_CFA_GNU_args_size] = "n",
    };

    while (cursor->at < cursor->end) {
        uint8_t opcode = *cursor->at++;
        const char *operand = opcode < DW_CFA_advance_loc ? operands[opcode] : "";

        if (opcode >= DW_CFA_offset && opcode < DW_CFA_restore)
            operand = "n";
        cursor->n_remembered += opcode == DW_CFA_remember_state;
        cursor->n_remembered -= opcode == DW_CFA_restore_state;
        if (!operand || cursor->n_remembered > MAX_REMEMBERED_STATES)
            return false;
        for (; *operand; operand++)
            if (!skip_operand(cursor, *operand))
                return false;
    }
    return true;
}

/* The FDEs of x86-64 compilers have addresses of 32 bits, relative to themselves. */
static bool has_usual_encoding(const Dwarf_CIE *cie)
{
    static const char *const usual[] = {"zR", "zRS", "zPR", "zLR", "zPLR", NULL};
    const char *letters = cie->augmentation;
    size_t size = cie->augmentation_data_size;

    if (!g_strv_contains(usual, letters))
        return false;

    /* A personality routine has its encoding, and an address of that size. */
    size_t wanted = 1 + !!strchr(letters, 'L');

    if (size && letters[1] == 'P')
        wanted += (cie->augmentation_data[0] & 7) == DW_EH_PE_udata4 ? 5 : 0;
    return size == wanted && (letters[1] != 'P' || size > 5) &&
           cie->augmentation_data[size - 1] == (DW_EH_PE_pcrel | DW_EH_PE_sdata4);
}

static bool is_modest(struct small_file *file, size_t cie_bytes, size_t fde_bytes)
{
    Elf_Data data = {.d_buf = file->entries, .d_size = cie_bytes};
    Dwarf_CFI_Entry entry;
    Dwarf_Off next;

    if (dwarf_next_cfi(file->header.e_ident, &data, true, 0, &next, &entry) ||
        !dwarf_cfi_cie_p(&entry) || entry.cie.return_address_register != VT_RIP ||
        !has_usual_encoding(&entry.cie))
        return false;

    const uint8_t *fde = file->entries + cie_bytes;
    struct cursor common = {entry.cie.initial_instructions, entry.cie.initial_instructions_end, 0};
    struct cursor own = {fde + sizeof(struct fde_header), fde + fde_bytes, 0};

    return are_modest(&common) && !common.n_remembered && skip_operand(&own, 'b') &&
           are_modest(&own);
}

static bool fits(uint64_t number)
{
    return (int64_t)number == (int32_t)number;
}

/* libdw gives each rule as an expression. `is_address` says that its result is a word's address.
 */
static struct vt_location translate(const Dwarf_Op *ops, size_t count, bool is_address,
                                    GArray *operations)
{
    struct vt_location (*simple)(enum vt_register, int32_t) =
        is_address ? vt_location_saved : vt_location_value;
    struct vt_location location = {VT_LOCATION_EXPRESSION, 0, count + is_address, operations->len};

    if (count == 1 && ops->atom == DW_OP_regx && ops->number < VT_N_REGISTERS)
        return vt_location_value(ops->number, 0);
    if (count == 1 && ops->atom == DW_OP_bregx && ops->number < VT_N_REGISTERS &&
        fits(ops->number2))
        return simple(ops->number, ops->number2);
    if (count == 1 && ops->atom == DW_OP_call_frame_cfa)
        return simple(VT_CFA, 0);
    if (count == 2 && ops->atom == DW_OP_call_frame_cfa && ops[1].atom == DW_OP_plus_uconst &&
        fits(ops[1].number))
        return simple(VT_CFA, ops[1].number);
    if (!count || operations->len + count >= VT_RULE_MAX_OPERATIONS)
        return (struct vt_location){0};
    for (size_t i = 0; i < count; i++)
        g_array_append_vals(operations, &(struct vt_dwarf_operation){ops[i].atom, ops[i].number},
                            1);
    if (is_address)
        g_array_append_vals(operations, &(struct vt_dwarf_operation){DW_OP_deref, 0}, 1);
    return location;
}

static struct vt_frame_rule *translate_frame(Dwarf_Frame *frame)
{
    g_autoptr(GArray) operations = g_array_new(false, false, sizeof(struct vt_dwarf_operation));
    struct vt_frame_rule rule = {0};
    Dwarf_Op room[3], *ops;
    size_t count;
    bool is_signal;

    if (dwarf_frame_info(frame, NULL, NULL, &is_signal) < 0 || dwarf_frame_cfa(frame, &ops, &count))
        return NULL;
    rule.kind = is_signal ? VT_RULE_SIGNAL : VT_RULE_CALL;
    rule.cfa = translate(ops, count, false, operations);
    for (unsigned i = 0; i < VT_N_REGISTERS; i++) {
        if (dwarf_frame_register(frame, i, room, &ops, &count))
            continue;

        bool is_value = count && ops[count - 1].atom == DW_OP_stack_value;

        /* Before 0.189, libdw takes RAX in place of RBX for a register that calls preserve. */
        if (count)
            rule.registers[i] = translate(ops, count - is_value, !is_value, operations);
        else if (i == VT_RIP && ops)
            rule.kind = VT_RULE_OUTERMOST;
        else if (i == VT_RBX || (!ops && i != VT_RAX && i != VT_RIP))
            rule.registers[i] = vt_location_value(i, 0);
    }

    struct vt_frame_rule *whole = g_malloc(sizeof rule + operations->len * sizeof *rule.operations);

    *whole = rule;
    for (unsigned i = 0; i < operations->len; i++)
        whole->operations[i] = g_array_index(operations, struct vt_dwarf_operation, i);
    return whole;
}

struct vt_frame_rule *vt_eh_frame_find(struct vt_eh_frame *eh_frame, uint64_t address,
                                       int64_t *budget)
{
    uint64_t fde = *budget > 0 ? find_fde(eh_frame, address, budget) : 0;
    size_t cie_bytes = 0, fde_bytes = 0;
    g_autofree struct small_file *file =
        fde ? make_file(eh_frame, fde, &cie_bytes, &fde_bytes) : NULL;

    *budget -= cie_bytes + fde_bytes;
    if (!file || !is_modest(file, cie_bytes, fde_bytes))
        return NULL;

    Elf *elf = elf_memory((char *)file, sizeof *file + file->sections[2].sh_size);
    Dwarf_CFI *cfi = dwarf_getcfi_elf(elf);
    Dwarf_Frame *frame = NULL;
    struct vt_frame_rule *rule =
        dwarf_cfi_addrframe(cfi, address, &frame) ? NULL : translate_frame(frame);

    free(frame);
    dwarf_cfi_end(cfi);
    elf_end(elf);
    return rule;
}
