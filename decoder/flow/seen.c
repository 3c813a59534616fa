#include "decoder/flow/seen.h"

#include "decoder/flow/fast.h"
#include "decoder/flow/index.h"
#include "decoder/pt/segment.h"

#define LOOKAHEAD 64
#define FIRST_TICKS 2
#define FIRST_BUCKETS 4096
#define MAX_BUCKETS (VT_SEEN_MAX_BYTES / 2 / sizeof(struct bucket))

/* A product mixes its high bits best. */
#define INDEX_SHIFT 46
#define MIXER UINT64_C(0x9e3779b97f4a7c15)

/* In the place of a segment's lead, which has no odd byte. */
#define KEY_OF_TNT 1
#define KEY_OF_PGD 3

/* A key is a 64-bit hash of the code's space, the mode, an IP and packets. Only the guest could
 * make two collide, and that would cost its own capture some code. */
struct bucket {
    uint64_t words[2];
};

/* It may forget, which costs only time. */
struct table {
    struct bucket *buckets;
    size_t mask, count;
};

struct vt_seen {
    struct vt_codebook *book;
    struct table segments; /* two keys in each bucket */
    struct table tnts;     /* a key, and the IP after that one packet */

    /* A block that has run, to show that a stretch has instructions. */
    struct vt_block *stand_in;

    /* Of the chunk in hand. */
    struct vt_fast *engine;
    unsigned depth;    /* how far to read ahead, which is in vain past a segment that is new */
    uint64_t salts[2]; /* for each half of the address space */
};

static struct table new_table(size_t n_buckets)
{
    return (struct table){g_new0(struct bucket, n_buckets), n_buckets - 1, 0};
}

struct vt_seen *vt_seen_new(struct vt_codebook *book)
{
    struct vt_seen *seen = g_new(struct vt_seen, 1);

    *seen = (struct vt_seen){.book = book,
                             .depth = LOOKAHEAD,
                             .segments = new_table(FIRST_BUCKETS),
                             .tnts = new_table(FIRST_BUCKETS)};
    return seen;
}

void vt_seen_free(struct vt_seen *seen)
{
    g_free(seen->segments.buckets);
    g_free(seen->tnts.buckets);
    g_free(seen);
}

static inline uint64_t key_of(const struct vt_seen *seen, uint64_t ip, uint64_t packets)
{
    return ((ip ^ seen->salts[ip >> 63]) * MIXER ^ packets) * MIXER;
}

static inline struct bucket *bucket_of(const struct table *table, uint64_t key)
{
    return &table->buckets[key >> INDEX_SHIFT & table->mask];
}

static inline bool has_key(const struct table *table, uint64_t key)
{
    const struct bucket *bucket = bucket_of(table, key);

    /* Which of the two it is cannot be predicted. */
    return bucket->words[bucket->words[1] == key] == key;
}

static void put_key(struct table *table, uint64_t key)
{
    struct bucket *bucket = bucket_of(table, key);

    *bucket = (struct bucket){{key, bucket->words[0]}};
}

static void make_room(struct table *table, bool has_values)
{
    if (2 * ++table->count <= table->mask || table->mask + 1 == MAX_BUCKETS)
        return;

    struct table larger = new_table(2 * (table->mask + 1));

    for (const struct bucket *it = table->buckets; it <= table->buckets + table->mask; it++) {
        if (!has_values && it->words[1])
            put_key(&larger, it->words[1]);
        if (!has_values && it->words[0])
            put_key(&larger, it->words[0]);
        else if (it->words[0])
            *bucket_of(&larger, it->words[0]) = *it;
    }
    larger.count = table->count;
    g_free(table->buckets);
    *table = larger;
}

static void add_segment(struct vt_seen *seen, uint64_t key)
{
    if (has_key(&seen->segments, key))
        return;
    make_room(&seen->segments, false);
    put_key(&seen->segments, key);
}

static bool can_follow(const struct vt_fast *e)
{
    return vt_fast_is_settled(e) && e->tnt == 1 && !e->in_event && !e->compresses;
}

static void set_salts(struct vt_seen *seen)
{
    const struct vt_fast *e = seen->engine;

    seen->salts[0] = vt_hash_pair((uintptr_t)e->flow->space, e->mode);
    seen->salts[1] = vt_hash_pair((uintptr_t)e->flow->kernel, e->mode);
}

static inline void pass_to(struct vt_seen *seen, const uint8_t *at, uint64_t ip)
{
    struct vt_fast *e = seen->engine;

    e->at = at;
    e->ip = ip;
    e->link = NULL;
    if (!e->flow->n_instructions)
        vt_flow_emit(e->flow, seen->stand_in);
}

/* The calls that were passed over are on no stack, so a compressed return must find none. */
static void step(struct vt_fast *e)
{
    e->psb_run = e->flow->n_runs;
    vt_fast_step(e);
}

/* Has the engine take a packet. Returns whether that could be passed over the next time. */
static bool learn(struct vt_seen *seen, enum vt_fast_state state_after)
{
    struct vt_fast *e = seen->engine;
    const struct vt_flow *flow = e->flow;
    size_t first = flow->n_runs;
    uint64_t half = e->ip >> 63;

    step(e);
    if (!can_follow(e) || e->state != state_after || flow->n_runs == first)
        return false;
    for (size_t i = first; i < flow->n_runs; i++) {
        const struct vt_run *run = flow->batch->runs[i];

        if (run->is_marked || (run->n_instructions && run->steps[0]->ip >> 63 != half))
            return false;
    }
    seen->stand_in = flow->batch->runs[first]->steps[0];
    return true;
}

/* These three return whether the packet can be passed over from now on. */
static inline bool take_tnt(struct vt_seen *seen)
{
    struct vt_fast *e = seen->engine;
    uint64_t key = key_of(seen, e->ip, *e->at << 8 | KEY_OF_TNT), half = e->ip >> 63;
    const struct bucket *bucket = bucket_of(&seen->tnts, key);

    if (bucket->words[0] == key) {
        pass_to(seen, e->at + 1, bucket->words[1]);
        return true;
    }
    if (!learn(seen, VT_ON) || e->ip >> 63 != half)
        return false;
    make_room(&seen->tnts, true);
    *bucket_of(&seen->tnts, key) = (struct bucket){{key, e->ip}};
    return true;
}

static inline bool take_tip(struct vt_seen *seen, unsigned size_bytes, uint64_t ip)
{
    struct vt_fast *e = seen->engine;
    uint64_t key = key_of(seen, e->ip, 0);

    if (has_key(&seen->segments, key)) {
        pass_to(seen, e->at + size_bytes, e->last_ip = ip);
        return true;
    }
    if (!learn(seen, VT_ON))
        return false;
    add_segment(seen, key);
    return true;
}

/* Its IP says which branch has left the traced range. */
static inline bool take_pgd(struct vt_seen *seen, unsigned size_bytes, uint64_t ip)
{
    struct vt_fast *e = seen->engine;
    uint64_t key =
        key_of(seen, e->ip, (size_bytes > 1 ? vt_hash_pair(ip, 0) << 8 : 0) | KEY_OF_PGD);

    if (has_key(&seen->segments, key)) {
        pass_to(seen, e->at + size_bytes, 0);
        e->last_ip = ip;
        e->state = VT_OFF;
        e->flow->running = false;
        return true;
    }
    if (!learn(seen, VT_OFF))
        return false;
    add_segment(seen, key);
    return true;
}

/* A CPU puts PADs wherever it likes. */
static inline uint64_t without_first_pads(uint64_t lead)
{
    return lead >> (__builtin_ctzll(lead | UINT64_C(1) << 63) & 56);
}

/* Where the segments that have been read ahead end. */
struct cursor {
    const uint8_t *at;
    uint64_t ip, last_ip;
};

/* An MTC within one of them. */
struct tick {
    unsigned index;
    uint8_t payload;
    bool follows_tnt;
};

/* All keys are worked out before any is looked up, so that their waits for memory overlap. */
struct lookahead {
    uint64_t keys[LOOKAHEAD], ips[LOOKAHEAD];
    const uint8_t *ends[LOOKAHEAD];
    struct tick ticks[LOOKAHEAD];
    unsigned count, n_ticks;
};

/* A call to code that is not traced, and its return: a TIP.PGD, PADs and a TIP.PGE. */
static inline bool read_untraced(const struct vt_segment *segment, struct cursor *cursor,
                                 uint64_t *packets)
{
    uint64_t target = vt_segment_ip(segment, cursor->at, cursor->last_ip), ip = target;
    const uint8_t *end = vt_segment_read_return(cursor->at + segment->size_bytes, &ip);

    if (!end)
        return false;
    *packets = without_first_pads(segment->lead) ^ (target * MIXER) << 1 ^ 1;
    cursor->last_ip = ip;
    cursor->at = end;
    return true;
}

/* An MTC falls anywhere, and the segment around it has nearly always come without one. */
static inline bool read_around_mtc(const struct vt_segment *first, struct cursor *cursor,
                                   uint64_t *packets, struct lookahead *ahead, unsigned index)
{
    const uint8_t *mtc = cursor->at + first->lead_bytes;
    struct vt_segment second = vt_segment_read(mtc + 2);

    if (!vt_segment_has_usual_tip(&second) || first->lead_bytes + second.lead_bytes > 7)
        return false;
    ahead->ticks[ahead->n_ticks++] = (struct tick){index, mtc[1], first->lead != 0};
    *packets = without_first_pads(first->lead | second.lead << 8 * first->lead_bytes);
    cursor->last_ip = vt_segment_ip(&second, mtc + 2, cursor->last_ip);
    cursor->at = mtc + 2 + second.size_bytes;
    return true;
}

/* Moves past a segment, and gives what stands for its packets in its key. Returns false if other
 * packets come first. */
__attribute__((always_inline)) static inline bool
read_segment(const struct vt_seen *seen, struct cursor *cursor, uint64_t *packets,
             struct lookahead *ahead, unsigned index)
{
    struct vt_segment segment = vt_segment_read(cursor->at);

    if (G_UNLIKELY(!vt_segment_has_usual_tip(&segment))) {
        /* A tick may bring other code. */
        if (segment.opcode == VT_OPCODE_MTC)
            return seen->engine->flow->change_tsc == UINT64_MAX &&
                   read_around_mtc(&segment, cursor, packets, ahead, index);
        vt_segment_take_pads(&segment, cursor->at);
        if (vt_segment_ends_in(&segment, VT_OPCODE_TIP_PGD))
            return read_untraced(&segment, cursor, packets);
        if (!vt_segment_has_usual_tip(&segment))
            return false;
    }
    *packets = without_first_pads(segment.lead);
    cursor->last_ip = vt_segment_ip(&segment, cursor->at, cursor->last_ip);
    cursor->at += segment.size_bytes;
    return true;
}

__attribute__((noinline)) static void read_ahead(const struct vt_seen *seen, const uint8_t *last,
                                                 struct lookahead *ahead)
{
    const struct vt_fast *e = seen->engine;
    const struct table segments = seen->segments;
    struct cursor cursor = {e->at, e->ip, e->last_ip};
    unsigned count = 0, depth = seen->depth;

    ahead->n_ticks = 0;
    for (uint64_t packets;
         count < depth && cursor.at <= last && read_segment(seen, &cursor, &packets, ahead, count);
         count++) {
        uint64_t key = key_of(seen, cursor.ip, packets);

        __builtin_prefetch(bucket_of(&segments, key));
        ahead->keys[count] = key;
        ahead->ips[count] = cursor.ip = cursor.last_ip;
        ahead->ends[count] = cursor.at;
    }
    ahead->count = count;
}

/* Passes over the first `count` of them, and counts their ticks. The first ticks in a row of known
 * segments date what came before, and the last one what comes next. The flow needs no others. */
static inline void pass_segments(struct vt_seen *seen, const struct lookahead *ahead,
                                 unsigned count, unsigned *n_ticks)
{
    struct vt_fast *e = seen->engine;

    for (const struct tick *it = ahead->ticks;
         it < ahead->ticks + ahead->n_ticks && it->index < count; it++) {
        if (it->index || it->follows_tnt)
            pass_to(seen, e->at, e->ip);
        vt_pt_clock_mtc(&e->clock, it->payload);
        if (++*n_ticks <= FIRST_TICKS)
            vt_flow_tick(e->flow, e->clock.tsc);
    }
    pass_to(seen, ahead->ends[count - 1], e->last_ip = ahead->ips[count - 1]);
}

/* Returns the key of the first segment that is new; 0 if other packets come first. */
static inline uint64_t pass_known_segments(struct vt_seen *seen, const uint8_t *last)
{
    struct vt_fast *e = seen->engine;
    struct lookahead ahead;
    unsigned n_known, n_ticks = 0;
    bool is_full;

    do {
        read_ahead(seen, last, &ahead);
        for (n_known = 0; n_known < ahead.count && has_key(&seen->segments, ahead.keys[n_known]);)
            n_known++;
        if (n_known)
            pass_segments(seen, &ahead, n_known, &n_ticks);
        is_full = n_known == seen->depth;
        if (is_full)
            seen->depth = MIN(2 * seen->depth, LOOKAHEAD);
    } while (is_full);
    if (n_ticks > FIRST_TICKS) {
        vt_flow_tick(e->flow, e->clock.tsc);
        pass_to(seen, e->at, e->ip);
    }
    if (n_known == ahead.count)
        return 0;
    seen->depth = MAX(seen->depth / 2, 1);
    return ahead.keys[n_known];
}

static inline void take_mtc(struct vt_seen *seen)
{
    struct vt_fast *e = seen->engine;
    uint64_t change_tsc = e->flow->change_tsc;

    vt_pt_clock_mtc(&e->clock, e->at[1]);
    e->at += 2;
    vt_flow_tick(e->flow, e->clock.tsc);
    if (G_UNLIKELY(e->clock.tsc >= change_tsc))
        set_salts(seen);
}

/* Returns false if it has left the packet to the engine, or that has more to do. */
static inline bool take_ip_packet(struct vt_seen *seen, uint64_t segment_key)
{
    struct vt_fast *e = seen->engine;
    unsigned kind = *e->at & 0x1f, form = *e->at >> 5, size_bytes = vt_ip_packet_size(form);
    uint64_t ip = vt_ip_expand(e->last_ip, form, vt_load_u64(e->at + 1));
    bool is_tip = kind == VT_OPCODE_TIP && size_bytes > 1;

    if (e->state == VT_ON && (is_tip || (kind == VT_OPCODE_TIP_PGD && size_bytes))) {
        bool is_known = is_tip ? take_tip(seen, size_bytes, ip) : take_pgd(seen, size_bytes, ip);

        if (is_known && segment_key)
            add_segment(seen, segment_key);
        return is_known;
    }
    if (e->state != VT_OFF || kind != VT_OPCODE_TIP_PGE || size_bytes <= 1)
        return false;
    e->at += size_bytes;
    e->ip = e->last_ip = ip;
    e->link = NULL;
    e->state = VT_ON;
    e->flow->running = true;
    return true;
}

/* Takes packets one by one, up to where a segment may begin. Returns as take_ip_packet() does. */
static inline bool take_packets(struct vt_seen *seen, const uint8_t *last, uint64_t segment_key)
{
    struct vt_fast *e = seen->engine;

    while (e->at <= last && !(*e->at & 1)) {
        if (!*e->at)
            e->at += vt_count_pads(e->at);
        else if (*e->at == 2 || e->state != VT_ON || e->flow->n_runs >= VT_BATCH_MAX_RUNS ||
                 !take_tnt(seen))
            return false;
    }
    if (e->at > last)
        return false;
    if (*e->at != VT_OPCODE_MTC)
        return take_ip_packet(seen, segment_key);
    take_mtc(seen);
    return true;
}

static void follow(struct vt_seen *seen)
{
    struct vt_fast *e = seen->engine;

    if (e->flow->end - e->at < VT_SEGMENT_READ_BYTES)
        return;

    const uint8_t *last = e->flow->end - VT_SEGMENT_READ_BYTES;

    set_salts(seen);
    while (e->flow->n_runs < VT_BATCH_MAX_RUNS &&
           take_packets(seen, last, e->state == VT_ON ? pass_known_segments(seen, last) : 0))
        ;
}

static bool decode(void *pointer)
{
    struct vt_seen *seen = pointer;
    struct vt_fast *e = seen->engine;

    while (!e->compresses && !e->has_cycles && !vt_flow_must_pause(e->flow)) {
        if (e->at >= e->flow->end)
            return vt_fast_engine.decode(e);

        const uint8_t *at = e->at;

        if (*at != 2 && can_follow(e))
            follow(seen);
        if (e->at == at && !*at && e->state != VT_LOST &&
            e->flow->end - at >= VT_SEGMENT_READ_BYTES)
            e->at += vt_count_pads(at);
        else if (e->at == at)
            step(e);
    }
    return true;
}

bool vt_seen_read(struct vt_seen *seen, const struct vt_chunk *chunk, uint8_t *room,
                  const struct vt_chunk *next, struct vt_batch *batch)
{
    static const struct vt_engine_ops ops = {.decode = decode};
    g_autoptr(vt_flow) flow = vt_flow_new(
        &(struct vt_flow_options){.engine = VT_ENGINE_FAST, .book = seen->book}, chunk, room, next);

    seen->engine = flow->engine;
    flow->ops = &ops;
    flow->engine = seen;

    bool is_whole = !vt_flow_read(flow, batch);

    flow->ops = &vt_fast_engine;
    flow->engine = g_steal_pointer(&seen->engine);
    return is_whole;
}
