// Formats whose codes are entries of a codebook, in the layout of `brisq_gpu::format::Grid`. A group is looked up as it
// is fetched, and is then like one with 8-bit codes and bytes for subscales.

const GRID_SHIFTS = 1u;
const GRID_EVEN_SIGNS = 3u;

// Four entries' indices, from their low bytes and the bits that start with their top ones.
fn grid_indices(low: u32, tops: u32) -> vec4u {
    let top = (vec4(tops) >> (GRID_TOP_BITS * QUAD)) & vec4(((1u << GRID_TOP_BITS) - 1u) & 7u);
    return ((vec4(low) >> (8u * QUAD)) & vec4(0xFFu)) | (top << vec4(8u));
}

// Fills the top four bits in, so that each eight values have an even number of signs.
fn with_parities(cell: u32) -> u32 {
    let stored = cell & 0x0FFFFFFFu;
    var parities = stored ^ (stored << 16u);
    parities ^= parities << 8u;
    parities ^= parities << 4u;
    return stored | (parities & 0xF0000000u);
}

// Half of a group's codes. No magnitude is zero, so negating one byte never carries into the next.
fn with_signs(magnitudes: vec4u, signs: u32, half: u32) -> vec4u {
    let ones = (vec4(signs >> (2u * half)) >> vec4(0u, 4u, 1u, 5u)) & vec4(ONES);
    return (magnitudes ^ ((ones << vec4(8u)) - ones)) + ones;
}

// Half of a group's codes, from its two entries.
fn with_shifts(words: vec2u, extras: u32, half: u32) -> vec4u {
    let places = select(vec2(15u), vec2(3u, 7u) + 8u * half, GRID_TOP_BITS == 4u);
    let shifts = select(vec2(2u * ONES), vec2(0u), ((vec2(extras) >> places) & vec2(1u)) == vec2(1u));
    return ((words.xxyy >> vec4(0u, 2u, 0u, 2u)) & vec4(0x18u * ONES)) | shifts.xxyy;
}

fn grid_subscales(extras: u32) -> u32 {
    let nibbles = extras >> (GRID_ENTRIES * GRID_TOP_BITS);
    return 2u * ((nibbles | (nibbles << 4u)) & select(0x0F0Fu, 0x0707u, GRID_SIGNS == GRID_SHIFTS)) + 0x0101u;
}
