// The one unpack function, which a format's constants turn into its own. See `brisq_gpu::format`.

const IS_FLOAT = LEVELS < 3u;
// A thread fetches a step at a time: eight floats, or the groups of 32 codes in a 16-byte cell, at least one.
const GROUPS = max(4u / LOW_BITS, 1u);
const STEP_LEN = select(32u * GROUPS, 8u, IS_FLOAT);
const LOW_CELLS = STEP_LEN * LOW_BITS / 128u;
const HIGH_CELLS = GROUPS * HIGH_BITS;
const SCALE_CELLS = select(max(STEP_LEN / SCALE_LEN, 1u), 0u, IS_FLOAT);
const SCALE_BYTES = select(select(4u, 1u, SCALE == 4u), 2u, SCALE == 1u);
const SUBSCALE_CELLS = select(0u, GROUPS, SUBSCALES > 0u);
const SUBSCALE_BYTES = select(2u, 1u, SUBSCALES == 1u);
const HAS_MINS = SCALE == 2u;
// Whether the halves of a group have different scales.
const HAS_HALVES = SCALE_LEN == 16u || SUBSCALES >= 3u;

const ONES = 0x01010101u;

struct Step {
    low: vec4u,
    more: vec4u,
    high: vec2u,
    scales: vec2u,
    subscales: vec2u,
}

// The codes of each half of a group as bytes. A value is `scale·(STEP·code − ZERO) − least`.
struct Group {
    first: vec4u,
    second: vec4u,
    scale: vec2f,
    least: vec2f,
}

// Half of a group's codes, from the words of a plane of `bits`. They start at `words[start]`.
fn half_codes(words: vec4u, start: u32, half: u32, bits: u32) -> vec4u {
    let mask = vec4(((1u << bits) - 1u) * ONES);
    if bits == 4u {
        return (select(words.xxyy, words.zzww, half == 1u) >> vec4(0u, 4u, 0u, 4u)) & mask;
    }
    if bits == 2u {
        return (vec4(words[2u * start + half]) >> (2u * QUAD)) & mask;
    }
    return (vec4(words[start]) >> (QUAD + 4u * half)) & mask;
}

// Each byte's entry in the table.
fn entries(codes: vec4u) -> vec4u {
    var found = vec4(0u);
    for (var shift = 0u; shift < 32u; shift += 8u) {
        let code = codes >> vec4(shift);
        let is_odd = (code & vec4(4u)) != vec4(0u);
        let lower = select(vec4(TABLE0), vec4(TABLE1), is_odd);
        let word = select(lower, select(vec4(TABLE2), vec4(TABLE3), is_odd), (code & vec4(8u)) != vec4(0u));
        found |= ((word >> ((code & vec4(3u)) * 8u)) & vec4(0xFFu)) << vec4(shift);
    }
    return found;
}

fn unpack_half(cells: Step, group: u32, half: u32) -> vec4u {
    if LOW_BITS >= 8u {
        return select(cells.low, cells.more, half == 1u);
    }
    var codes = half_codes(cells.low, group, half, LOW_BITS % 8u);
    if HIGH_BITS > 0u {
        codes |= half_codes(cells.high.xyxy, group, half, HIGH_BITS) << vec4(LOW_BITS % 8u);
    }
    if LEVELS == 4u {
        return entries(codes);
    }
    return codes;
}

fn signed_byte(word: u32, index: u32) -> f32 {
    return f32(i32(word << (24u - 8u * index)) >> 24u);
}

// `d` and `d_min`.
fn unpack_scale(cell: u32) -> vec2f {
    if SCALE == 3u {
        return vec2(bitcast<f32>(cell), 0.0);
    }
    if SCALE == 4u {
        // The two smallest powers are subnormal.
        let exponent = cell & 0xFFu;
        return vec2(bitcast<f32>(select((exponent - 1u) << 23u, 0x00200000u << (exponent & 1u), exponent < 2u)), 0.0);
    }
    let both = exact_halves(cell);
    return vec2(both.x, select(0.0, both.y, HAS_MINS));
}

fn unpack_group(cells: Step, group: u32) -> Group {
    let d = unpack_scale(cells.scales.x);
    var scale = d.xx;
    var least = d.yy;
    let sub = cells.subscales[group % 2u];
    if SCALE_CELLS == 2u {
        scale.y = unpack_scale(cells.scales.y).x;
    } else if SUBSCALES == 1u {
        scale *= signed_byte(sub, 0u);
    } else if SUBSCALES == 2u {
        scale *= f32(sub & 0xFFu);
        least *= f32((sub >> 8u) & 0xFFu);
    } else if SUBSCALES == 3u {
        scale *= vec2(signed_byte(sub, 0u), signed_byte(sub, 1u));
    } else if SUBSCALES == 4u {
        let nibbles = vec4f((vec4(sub) >> (4u * QUAD)) & vec4(15u));
        scale *= nibbles.xz;
        least *= nibbles.yw;
    }
    return Group(unpack_half(cells, group, 0u), unpack_half(cells, group, 1u), scale, least);
}

// The levels of codes, as signed bytes. The top bits keep one byte from borrowing from the next.
fn levels(codes: vec4u) -> vec4u {
    if ZERO == 0u {
        return codes;
    }
    return (((codes * STEP) | vec4(0x80808080u)) - ZERO * ONES) ^ vec4(0x80808080u);
}

// Half of a step of floats.
fn unpack_floats(cells: Step, half: u32) -> vec4f {
    if LEVELS == 0u {
        return bitcast<vec4f>(select(cells.low, cells.more, half == 1u));
    }
    let words = select(cells.low.xy, cells.low.zw, half == 1u);
    if LEVELS == 1u {
        return vec4(exact_halves(words.x), exact_halves(words.y));
    }
    return bitcast<vec4f>((words.xxyy << vec4(16u, 0u, 16u, 0u)) & vec4(0xFFFF0000u));
}
