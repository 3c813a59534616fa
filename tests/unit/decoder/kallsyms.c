/* The lab has one kernel, and compares its tables with /proc/kallsyms. These are the other forms.
 */

#include "decoder/image/kallsyms.h"
#include "tests/unit/unit.h"

#define BASE UINT64_C(0xffffffff9a000000)
#define COUNT 1001

enum form {
    OFFSETS_LAST = 1,
    COUNTS_DOWN = 2,
    WIDE_MARKERS = 4,
    N_FORMS = 8,
};

static void put(GByteArray *out, uint64_t value, size_t size)
{
    g_byte_array_append(out, (const uint8_t *)&value, size);
}

static void pad(GByteArray *out)
{
    put(out, 0, -out->len % 8);
}

/* Every tenth is data, and one is too long for a length of one byte. */
static char *name_of(unsigned index)
{
    return g_strdup_printf("%cf%0*u", index % 10 == 9 ? 'd' : 't', index == 300 ? 200 : 1, index);
}

static void put_addresses(GByteArray *out, unsigned form)
{
    for (int i = 0; i < COUNT; i++)
        put(out, form & COUNTS_DOWN ? -1 - 16 * i : 16 * i, 4);
    pad(out);
    put(out, BASE, 8);
}

static void put_names(GByteArray *out, unsigned form)
{
    size_t first = out->len + 8, markers[COUNT / 256 + 1];

    put(out, COUNT, 8);
    for (unsigned i = 0; i < COUNT; i++) {
        g_autofree char *name = name_of(i);
        size_t length = strlen(name);

        if (i % 256 == 0)
            markers[i / 256] = out->len - first;
        put(out, length < 128 ? length : (length & 127) | 128 | length >> 7 << 8,
            1 + (length >= 128));
        g_byte_array_append(out, (const uint8_t *)name, length);
    }
    pad(out);
    for (size_t i = 0; i < G_N_ELEMENTS(markers); i++)
        put(out, markers[i], form & WIDE_MARKERS ? 8 : 4);
    pad(out);
}

static void put_tokens(GByteArray *out)
{
    size_t first = out->len, offsets[256];

    for (int i = 0; i < 256; i++) {
        offsets[i] = out->len - first;
        put(out, g_ascii_isalnum(i) ? i : '_' | 'x' << 8, g_ascii_isalnum(i) ? 2 : 3);
    }
    pad(out);
    for (int i = 0; i < 256; i++)
        put(out, offsets[i], 2);
}

static GByteArray *tables_in(unsigned form)
{
    GByteArray *out = g_byte_array_new();

    for (int digit = '0'; digit <= '9'; digit++)
        put(out, digit, 2);
    pad(out);
    if (!(form & OFFSETS_LAST))
        put_addresses(out, form);
    put_names(out, form);
    put_tokens(out);
    if (form & OFFSETS_LAST)
        put_addresses(out, form);
    return out;
}

START_TEST(each_form_after_a_decoy)
{
    for (unsigned form = 0; form < N_FORMS; form++) {
        g_autoptr(GByteArray) bytes = tables_in(form);
        struct vt_module *kernel = vt_module_new(0, VT_KERNEL_MODULE, NULL);

        ck_assert(!vt_kallsyms_read(bytes->data, bytes->len - 1, kernel));
        ck_assert_msg(vt_kallsyms_read(bytes->data, bytes->len, kernel), "form %u", form);
        ck_assert_uint_eq(kernel->symbols->len, COUNT - COUNT / 10);
        for (uint64_t i = 0; i < COUNT; i += 100) {
            g_autofree char *name = name_of(i);

            ck_assert_str_eq(vt_module_find_symbol(kernel, BASE + 16 * i + 15)->name, name + 1);
        }
        vt_module_free(kernel);
    }
}
END_TEST

START_TEST(damage_is_refused_or_harmless)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(5);
    unsigned refused = 0;

    for (unsigned round = 0; round < 800; round++) {
        g_autoptr(GByteArray) bytes = tables_in(round % N_FORMS);
        struct vt_module *kernel = vt_module_new(0, VT_KERNEL_MODULE, NULL);

        for (unsigned i = 0; i <= round % 3; i++)
            bytes->data[g_rand_int_range(random, 0, bytes->len)] = g_rand_int(random);

        g_autofree uint8_t *exact = g_memdup2(bytes->data, bytes->len);

        refused += !vt_kallsyms_read(exact, bytes->len, kernel);
        ck_assert_uint_le(kernel->symbols->len, COUNT);
        vt_module_free(kernel);
    }
    ck_assert_uint_gt(refused, 400);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("kallsyms", each_form_after_a_decoy, damage_is_refused_or_harmless);
}
