// GEMV's dot products for a GPU whose integer multiplies and conversions are slow, as Apple's are.
//
// Codes are neither shifted down nor converted. A mask leaves two of them where they are in a word, which is then read
// as two subnormal halves: each is its code times a power of two. The activations are divided by that power while they
// become floats, once for four matrix rows. So a weight costs half a mask and one multiply-add, and the sums are exact.

const IS_UNSIGNED = LEVELS == 3u && LOW_BITS < 8u;
// Whether the low plane has all of each code. If not, `unpack_group` puts the codes together.
const IS_IN_PLACE = IS_UNSIGNED && HIGH_BITS == 0u;

// The bits that `mask` leaves of each byte, as multiples of MASKED_UNIT.
const MASKED_UNIT = select(1.0, LEAST_HALF, KEEPS_SUBNORMALS == 1u);

fn masked_pair(word: u32, mask: u32) -> vec2f {
    let bits = word & (mask * 0x00010001u);
    if KEEPS_SUBNORMALS == 1u {
        return unpack2x16float(bits);
    }
    return unpack2x16float(bits | 0x64006400u) - 1024.0;
}

fn masked_bytes(word: u32, mask: u32) -> vec4f {
    let even = masked_pair(word, mask);
    let odd = masked_pair(word >> 8u, mask);
    return vec4(even.x, odd.x, even.y, odd.y);
}

fn quad_shift(quad: u32) -> u32 {
    return select(0u, quad * LOW_BITS % 8u, IS_IN_PLACE);
}

// A quad's codes, times `quad_unit`.
fn quad_codes(cells: Step, group: Group, index: u32, quad: u32) -> vec4f {
    if IS_IN_PLACE {
        let mask = (1u << (LOW_BITS % 8u)) - 1u;
        return masked_bytes(cells.low[index * LOW_BITS + quad * LOW_BITS / 8u], mask << quad_shift(quad));
    }
    let word = select(group.first, group.second, quad >= 4u)[quad % 4u];
    if IS_UNSIGNED {
        return masked_bytes(word, 0xFFu);
    }
    return signed_bytes(word, 1.0);
}

fn quad_unit(quad: u32) -> f32 {
    return select(1.0, MASKED_UNIT * f32(1u << quad_shift(quad)), IS_UNSIGNED);
}

// Each column of `codes` is one value of the quad, in the four matrix rows.
fn add_quad(dots: vec4f, codes: mat4x4f, v: vec4f) -> vec4f {
    let half = fma(codes[1], v.yyyy, fma(codes[0], v.xxxx, dots));
    return fma(codes[3], v.wwww, fma(codes[2], v.zzzz, half));
}

fn group_dots(cells: array<Step, 4>, groups: array<Group, 4>, index: u32, starts: vec4u) -> Dots {
    var dots: Dots;
#for row in ROWS
    let x$row = array(x[starts[$row]], x[starts[$row] + 1u]);
#end
#for quad in 8
    {
        var by_row: mat4x4f;
    #for own in 4
        by_row[$own] = quad_codes(cells[$own], groups[$own], index, $quad);
    #end
        let codes = transpose(by_row);
        const half = $quad / 4u * LATER_HALF;
    #for row in ROWS
        let v$row = signed_bytes(x$row[$quad / 4][$quad % 4], 1.0 / quad_unit($quad));
        dots[$row][half] = add_quad(dots[$row][half], codes, v$row);
    #end
    }
#end
    return dots;
}
