#include "decoder/sideband/survey.h"

#include "decoder/pt/segment.h"
#include "decoder/pt/skim.h"

#define UPPER_HALF (UINT64_C(1) << 63)

struct scan {
    struct vt_survey *survey;
    const struct vt_watched *watched;
    struct vt_pt_clock clock;
    struct vt_visit visit;
    uint64_t last_ip;
    bool in_user;
};

static bool is_last_visit(const struct scan *scan)
{
    const GArray *visits = scan->survey->visits;

    return visits->len && !memcmp(&g_array_index(visits, struct vt_visit, visits->len - 1),
                                  &scan->visit, sizeof scan->visit);
}

/* Many come between two timing packets, and only one of those tells anything. */
static void end_visit(struct scan *scan)
{
    if (!is_last_visit(scan))
        g_array_append_val(scan->survey->visits, scan->visit);
}

static inline void set_in_user(struct scan *scan, bool in_user)
{
    scan->visit.last_tsc = scan->clock.tsc;
    if (scan->in_user && !in_user)
        end_visit(scan);
    if (!scan->in_user)
        scan->visit.first_tsc = scan->clock.tsc;
    scan->in_user = in_user;
}

static void add_run(struct scan *scan, enum vt_watched_kind kind)
{
    GArray *runs = scan->survey->runs;
    struct vt_watched_run run = {kind, scan->visit.root, scan->clock.tsc,
                                 scan->survey->left_user_gva};
    const struct vt_watched_run *last =
        runs->len ? &g_array_index(runs, struct vt_watched_run, runs->len - 1) : NULL;

    if (!last || last->kind != kind || last->root != run.root || last->tsc != run.tsc ||
        last->left_user_gva != run.left_user_gva)
        g_array_append_val(runs, run);
}

static void find_runs(struct scan *scan)
{
    const struct vt_watched *watched = scan->watched;

    for (unsigned i = 0; i < watched->count; i++)
        if (scan->last_ip - watched->functions[i].address < watched->functions[i].size_bytes)
            add_run(scan, watched->functions[i].kind);
}

static inline void take_ip(struct scan *scan, unsigned opcode, uint64_t payload)
{
    unsigned kind = opcode & 0x1f, ip_bytes = opcode >> 5;
    uint64_t ip = scan->last_ip = vt_ip_expand(scan->last_ip, ip_bytes, payload);
    bool is_user = ip_bytes && !(ip & UPPER_HALF);

    set_in_user(scan, is_user && kind != VT_OPCODE_TIP_PGD);
    /* An INT3 has a FUP with its own address. */
    if (is_user && kind == VT_OPCODE_FUP) {
        scan->survey->left_user_gva = ip;
        scan->survey->left_user_root = scan->visit.root;
    }
    if (ip_bytes && vt_watched_may_hold(scan->watched, ip))
        find_runs(scan);
}

static void take_root(struct scan *scan, uint64_t root)
{
    struct vt_survey *survey = scan->survey;

    survey->loses_root |= !root && survey->has_root;
    survey->lacks_root |= !root;
    survey->has_root |= root != 0;
    if (root == scan->visit.root)
        return;
    set_in_user(scan, false);
    scan->visit.root = root;
    scan->visit.entered_tsc = scan->clock.tsc;
}

/* Whether user code can stop and go on without adding a visit, since no time has passed. */
static bool repeats_visit(struct scan *scan)
{
    scan->visit.last_tsc = scan->clock.tsc;
    return scan->in_user && scan->visit.first_tsc == scan->clock.tsc && is_last_visit(scan);
}

/* Passes over the packets that change nothing but the last IP. */
__attribute__((always_inline)) static inline const uint8_t *
pass_segments(struct scan *scan, const uint8_t *at, const uint8_t *last, bool in_user)
{
    uint64_t last_ip = scan->last_ip;
    bool passes_stops = in_user && repeats_visit(scan);

    while (at <= last) {
        struct vt_segment segment = vt_segment_read(at);
        uint64_t twos = vt_segment_twos(&segment);

        if (twos) {
            at += __builtin_ctzll(twos) / 8;
            break;
        }

        bool is_tip = vt_segment_has_usual_tip(&segment);

        if (G_UNLIKELY(!is_tip))
            vt_segment_take_pads(&segment, at);

        uint64_t ip = vt_segment_ip(&segment, at, last_ip);
        const uint8_t *end = at + segment.size_bytes;

        if (G_UNLIKELY(!is_tip))
            end = passes_stops && vt_segment_ends_in(&segment, VT_OPCODE_TIP_PGD) &&
                          !(ip & UPPER_HALF)
                      ? vt_segment_read_return(end, &ip)
                      : NULL;
        if (G_UNLIKELY(!end || !(ip & UPPER_HALF) != in_user ||
                       (!in_user && vt_watched_may_hold(scan->watched, ip)))) {
            at += segment.lead_bytes;
            if (segment.opcode & 1)
                break;
            continue;
        }
        last_ip = ip;
        at = end;
    }
    scan->last_ip = last_ip;
    return at;
}

/* Faster than going by segments, but it shows no TIP, and costs much to start. Timing packets are
 * the sign of a long stretch. */
static inline const uint8_t *skim(struct scan *scan, const uint8_t *at, const uint8_t *end)
{
    uint64_t half = scan->last_ip & UPPER_HALF;

    if (half ? scan->watched->count : !scan->in_user)
        return at;
    return vt_skim(at, end, UPPER_HALF, half, &scan->last_ip, &scan->clock);
}

/* Returns where the next packet is; NULL if that is unknown. */
static const uint8_t *take_any_packet(struct scan *scan, const uint8_t *at, const uint8_t *end)
{
    struct vt_packet packet = vt_packet_read(at, end);

    if (!packet.size || packet.type <= VT_PACKET_BAD)
        return NULL;
    if (packet.type >= VT_PACKET_TIP && packet.type <= VT_PACKET_FUP)
        take_ip(scan, *at, packet.payload);
    else if (packet.type == VT_PACKET_OVF)
        set_in_user(scan, false);
    else if (packet.type == VT_PACKET_PIP)
        take_root(scan, vt_page_floor(vt_packet_root(&packet)));
    else
        vt_pt_clock_apply(&scan->clock, &packet);
    if (packet.type == VT_PACKET_CYC)
        return skim(scan, at + packet.size, end);
    return at + packet.size;
}

static inline const uint8_t *take_packet(struct scan *scan, const uint8_t *at, const uint8_t *end)
{
    static const uint32_t with_ip = 1u << VT_OPCODE_TIP | 1u << VT_OPCODE_TIP_PGE |
                                    1u << VT_OPCODE_TIP_PGD | 1u << VT_OPCODE_FUP;
    unsigned size_bytes = vt_ip_packet_size(*at >> 5);

    if (end - at < VT_SEGMENT_READ_BYTES)
        return take_any_packet(scan, at, end);
    if (*at == VT_OPCODE_MTC) {
        vt_pt_clock_mtc(&scan->clock, at[1]);
        return skim(scan, at + 2, end);
    }
    if (!(with_ip >> (*at & 0x1f) & 1) || !size_bytes)
        return take_any_packet(scan, at, end);
    take_ip(scan, *at, vt_load_u64(at + 1));
    return at + size_bytes + vt_count_pads(at + size_bytes);
}

struct vt_survey *vt_survey_new(const struct vt_chunk *chunk, const struct vt_pt_params *params,
                                const struct vt_watched *watched)
{
    struct vt_survey *survey = g_new(struct vt_survey, 1);
    struct scan scan = {.survey = survey, .watched = watched};
    const uint8_t *at = chunk->bytes, *end = at + chunk->size_bytes;

    *survey = (struct vt_survey){.chunk = *chunk,
                                 .visits = g_array_new(false, false, sizeof(struct vt_visit)),
                                 .runs = g_array_new(false, false, sizeof(struct vt_watched_run))};
    survey->chunk.bytes = NULL;
    vt_pt_clock_init(&scan.clock, params, chunk->begin_tsc);
    for (; at && at < end; at = take_packet(&scan, at, end))
        if (end - at >= VT_SEGMENT_READ_BYTES)
            at = scan.in_user ? pass_segments(&scan, at, end - VT_SEGMENT_READ_BYTES, true)
                              : pass_segments(&scan, at, end - VT_SEGMENT_READ_BYTES, false);
    set_in_user(&scan, false);
    survey->is_cut_short = !at || !chunk->size_bytes;
    survey->last_tsc = scan.clock.tsc;
    return survey;
}

void vt_survey_free(struct vt_survey *survey)
{
    g_array_unref(survey->visits);
    g_array_unref(survey->runs);
    g_free(survey);
}

size_t vt_survey_bytes(const struct vt_survey *survey)
{
    /* An array has room for up to twice its elements. */
    return 2 * (sizeof *survey + survey->visits->len * sizeof(struct vt_visit) +
                survey->runs->len * sizeof(struct vt_watched_run));
}
