// Moves one head of a KV page into shared memory, a slice of up to 128 of each token's values at a time.
// Fetching is apart from staging, so that the loads are in flight during other work.

#define SLICE (DIM < 128 ? DIM : 128u)
#define SLICES (DIM / SLICE)
// A thread moves eight values at once, and neighbouring threads take neighbouring ones.
#define OCTETS (PAGE_TOKENS * SLICE / 8 / THREADS)
#define OCTET_PLACE(i) ((i) * (8 * THREADS / SLICE) + 8 * THREAD / SLICE)
#define OCTET_START (8 * THREAD % SLICE)

// With the padding, lanes that read one quad of each token meet no bank conflicts.
struct Staged { NarrowQuad quads[PAGE_TOKENS][SLICE / 4 + 1]; };

// An infinity would make NaNs of the results.
DEVICE NarrowQuad narrowed(Quad quad) {
    if (sizeof(Narrow) < sizeof(float)) {
        UNROLL for (float& v : quad.at) v = v > 65504.0f ? 65504.0f : v < -65504.0f ? -65504.0f : v;
    }
    return convert<Narrow>(quad);
}

struct PageHead {
    const u32* page;
    u32 scales_at;
    u32 head, dim;
    // The places that hold entries. The others may hold NaNs, and become zeros.
    u32 first_place, end_place;
};

DEVICE bool holds(PageHead source, u32 place, u32 d) {
    return place >= source.first_place && place < source.end_place && d < source.dim;
}

DEVICE u32 index_of(PageHead source, u32 place, u32 d) { return (source.head * PAGE_TOKENS + place) * source.dim + d; }

// Each is eight halves, or eight codes and then their scale.
struct Fetched { Words octets[OCTETS]; };

template <bool IS_Q8> DEVICE Fetched fetch_slice(PageHead source, u32 slice) {
    Fetched fetched = {};
    if (source.dim % 8 != 0) return fetched;
    UNROLL for (u32 i = 0; i < OCTETS; i++) {
        const u32 place = OCTET_PLACE(i), d = slice * SLICE + OCTET_START, index = index_of(source, place, d);
        if (!holds(source, place, d)) continue;
        if (IS_Q8) {
            const auto codes = load<Vector<u32, 2>>(source.page + index / 4);
            const u16* scales = (const u16*)(source.page + source.scales_at);
            fetched.octets[i] = {{codes.at[0], codes.at[1], scales[index / 32]}};
        } else {
            fetched.octets[i] = load<Words>(source.page + index / 2);
        }
    }
    return fetched;
}

// Heads that aren't whole octets aren't aligned either, and are moved a value at a time.
DEVICE void stage_unaligned(Staged& staged, PageHead source, u32 slice) {
    UNROLL_BY(1) for (u32 i = THREAD; i < PAGE_TOKENS * SLICE; i += THREADS) {
        const u32 place = i / SLICE, d = slice * SLICE + i % SLICE;
        const u32 bits = holds(source, place, d) ? ((const u16*)source.page)[index_of(source, place, d)] : 0;
        staged.quads[place][i % SLICE / 4].at[i % 4] = from_half(bits);
    }
}

// Waits for the block to finish with the last slice, and then for all of this one.
template <bool IS_Q8> DEVICE void stage_slice(Staged& staged, const Fetched& fetched, PageHead source, u32 slice) {
    barrier();
    if (!IS_Q8 && source.dim % 8 != 0) {
        stage_unaligned(staged, source, slice);
    } else {
        UNROLL for (u32 i = 0; i < 2 * OCTETS; i++) {
            const Words octet = fetched.octets[i / 2];
            const Quad quad = IS_Q8 ? from_bytes(octet.at[i % 2], from_half(octet.at[2]), 0.0f)
                                    : from_halves(octet.at[i % 2 * 2], octet.at[i % 2 * 2 + 1]);
            staged.quads[OCTET_PLACE(i / 2)][OCTET_START / 4 + i % 2] = IS_Q8 ? narrowed(quad) : convert<Narrow>(quad);
        }
    }
    barrier();
}
