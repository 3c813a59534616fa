/* An input is a guest's RAM, which repeats to fill a few pages. The first is a root table. */

#include "decoder/image/kallsyms.h"
#include "decoder/image/paging.h"
#include "tests/fuzz/target.h"

#define N_PAGES 4

static const uint64_t *read_page(void *ram, uint64_t gpa)
{
    return gpa / VT_PAGE_BYTES < N_PAGES ? (uint64_t *)ram + gpa / sizeof(uint64_t) : NULL;
}

static bool check_page(G_GNUC_UNUSED void *context, uint64_t gva, uint64_t gpa)
{
    g_assert(gva == vt_page_floor(gva) && gpa == vt_page_floor(gpa));
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree uint64_t *ram = g_malloc0(N_PAGES * VT_PAGE_BYTES);
    g_autofree uint8_t *aligned = g_memdup2(data, size);
    struct vt_paging paging = {4, read_page, ram};
    struct vt_module *kernel = vt_module_new(0, VT_KERNEL_MODULE, NULL);
    uint64_t budget = 2000, gpa;

    for (size_t at = 0; size && at < N_PAGES * VT_PAGE_BYTES; at += size)
        memcpy((uint8_t *)ram + at, data, MIN(size, N_PAGES * VT_PAGE_BYTES - at));
    paging.levels = vt_paging_guess_levels(&paging, ram);
    vt_paging_translate(&paging, ram, ram[1], true, &gpa);
    vt_paging_visit_code(&paging, ram, 0, vt_paging_last_user_gva(&paging), &budget, check_page,
                         NULL);
    if (size)
        vt_kallsyms_read(aligned, size, kernel);
    vt_module_free(kernel);
    return 0;
}
