#include "decoder/sideband/kernel-events.h"
#include "decoder/image/image.h"
#include "tests/unit/support/encoder.h"
#include "tests/unit/unit.h"

#define KERNEL UINT64_C(0xffffffff81000000)
#define FUNCTION_BYTES 0x100
#define ROOT 0x4000
#define USER_CR3 (ROOT | VT_USER_ROOT_BIT | 0x800)

enum {
    MEM_WRITE,
    MEM_WRITER,
    DO_EXIT,
    SCHEDULE_TAIL,
    UPROBE
};

static const char *const names[] = {"mem_write", "mem_writer", "do_exit.cold", "schedule_tail",
                                    "uprobe_notify_resume"};

static struct vt_watched watched;

static struct vt_kernel_events *new_events(void)
{
    struct vt_module *kernel = vt_module_new(0, VT_KERNEL_MODULE, NULL);

    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        vt_module_add_symbol(kernel, KERNEL + i * FUNCTION_BYTES, FUNCTION_BYTES, names[i]);
    vt_watched_init(&watched, kernel);
    vt_module_free(kernel);
    return vt_kernel_events_new(&watched, &(struct vt_pt_params){0});
}

/* User code at `gva` enters the kernel, and a call returns into the function. */
static void scan(struct vt_kernel_events *events, struct vt_chunk chunk, uint64_t cr3, uint64_t gva,
                 unsigned function)
{
    g_autoptr(GByteArray) stream = g_byte_array_new();

    encode(stream, PACKET(psb));
    encode(stream, PACKET_WITH(tsc, tsc, chunk.begin_tsc));
    encode(stream, PACKET(psbend));
    encode(stream, PACKET_WITH(pip, pip, cr3, 1));
    encode(stream, PACKET_IP(tip_pge, 0x400000));
    for (int i = 0; i < 100; i++)
        encode(stream, PACKET_TNT(2, 1));
    encode(stream, PACKET_IP(fup, gva));
    encode(stream, PACKET_IP(tip, KERNEL + 0x10000));
    encode(stream, PACKET_WITH(tip, ip, pt_ipc_update_32,
                               (uint32_t)(KERNEL + 9) + function * FUNCTION_BYTES));
    chunk.bytes = stream->data;
    chunk.size_bytes = stream->len;

    g_autoptr(vt_survey) survey = vt_survey_new(&chunk, &(struct vt_pt_params){0}, &watched);

    vt_kernel_events_add(events, survey);
}

START_TEST(each_has_its_time_and_root)
{
    g_autoptr(vt_kernel_events) events = new_events();

    scan(events, (struct vt_chunk){.begin_tsc = 100}, ROOT, 0x401000, MEM_WRITER);
    scan(events, (struct vt_chunk){.begin_tsc = 300}, ROOT, 0x402000, DO_EXIT);
    scan(events, (struct vt_chunk){.begin_tsc = 400}, ROOT, 0x403abc, UPROBE);
    scan(events, (struct vt_chunk){.vcpu = 1, .begin_tsc = 200}, 0x8000, 0x404000, MEM_WRITE);
    scan(events, (struct vt_chunk){.vcpu = 1, .joint = VT_CHUNK_AFTER_GAP, .begin_tsc = 500},
         USER_CR3, 0x405000, SCHEDULE_TAIL);
    vt_kernel_events_settle(events);

    ck_assert(vt_kernel_events_has_write(events, 200, 200));
    ck_assert(!vt_kernel_events_has_write(events, 0, 199));
    ck_assert(!vt_kernel_events_has_write(events, 201, UINT64_MAX));
    ck_assert(vt_kernel_events_has_exit(events, ROOT | VT_USER_ROOT_BIT, 0, 300));
    ck_assert(!vt_kernel_events_has_exit(events, 0x8000, 0, UINT64_MAX));
    ck_assert(vt_kernel_events_has_start(events, ROOT, 500, 600));
    ck_assert(!vt_kernel_events_has_start(events, ROOT, 0, 499));
    ck_assert(vt_kernel_events_has_probe(events, ROOT | VT_USER_ROOT_BIT, 0x403000));
    ck_assert(!vt_kernel_events_has_probe(events, 0x8000, 0x403000));
    ck_assert(!vt_kernel_events_has_probe(events, ROOT, 0x402000));
    ck_assert(vt_kernel_events_cover(events, 0, 200) && vt_kernel_events_cover(events, 500, 900));
    ck_assert(!vt_kernel_events_cover(events, 300, 400));
    ck_assert(!vt_kernel_events_has_boot(events));
}
END_TEST

START_TEST(a_chunk_that_cannot_be_read_is_a_loss)
{
    static const uint8_t nonsense[] = {0x02, 0xff};

    for (size_t size = 0; size <= sizeof nonsense; size += sizeof nonsense) {
        g_autoptr(vt_kernel_events) events = new_events();
        struct vt_chunk chunk = {
            .begin_tsc = 100, .end_tsc = 200, .bytes = nonsense, .size_bytes = size};
        g_autoptr(vt_survey) survey = vt_survey_new(&chunk, &(struct vt_pt_params){0}, &watched);

        vt_kernel_events_add(events, survey);
        vt_kernel_events_settle(events);
        ck_assert(!vt_kernel_events_cover(events, 150, 160));
        ck_assert(vt_kernel_events_cover(events, 200, 300));
    }
}
END_TEST

/* The other CPUs start with no root whenever they come online. */
START_TEST(only_the_first_vcpu_shows_a_reset)
{
    g_autoptr(vt_kernel_events) events = new_events();

    scan(events, (struct vt_chunk){.vcpu = 1, .begin_tsc = 1}, ROOT, 0, MEM_WRITER);
    scan(events, (struct vt_chunk){.vcpu = 1, .begin_tsc = 2}, 0, 0, MEM_WRITER);
    ck_assert(!vt_kernel_events_has_boot(events));
    scan(events, (struct vt_chunk){.begin_tsc = 1}, 0, 0, MEM_WRITER);
    scan(events, (struct vt_chunk){.begin_tsc = 2}, ROOT, 0, MEM_WRITER);
    ck_assert(vt_kernel_events_has_boot(events) && !vt_kernel_events_has_reboot(events));
    scan(events, (struct vt_chunk){.begin_tsc = 3}, 0, 0, MEM_WRITER);
    ck_assert(vt_kernel_events_has_reboot(events));
}
END_TEST

START_TEST(the_pcid_is_no_part_of_a_root)
{
    g_autoptr(vt_image) image = vt_image_new();
    struct vt_space *space = vt_image_add_space(image, ROOT | VT_USER_ROOT_BIT, 0);
    struct vt_space *stored = vt_image_add_space(image, 0x9800, 0);

    ck_assert_ptr_eq(vt_image_space_at(image, USER_CR3, 1), space);
    ck_assert_ptr_eq(vt_image_space_at(image, 0x9800, 1), stored);
    ck_assert_uint_eq(stored->root, 0x9000);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("kernel-events", each_has_its_time_and_root,
                    a_chunk_that_cannot_be_read_is_a_loss, only_the_first_vcpu_shows_a_reset,
                    the_pcid_is_no_part_of_a_root);
}
