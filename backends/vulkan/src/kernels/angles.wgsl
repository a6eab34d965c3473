var<storage> positions: array<u32>;
var<storage> frequencies: array<f32>;
var<storage, read_write> y: array<f32>;

const RADIANS_PER_STEP = 6.283185307179586 / 4294967296.0;

fn funnel(high: u32, low: u32, shift: u32) -> u32 {
    return (high << shift) | (low >> 1u >> (31u - shift));
}

// An angle's fraction of a turn, in steps of 2⁻³². Integers keep it exact under any compiler's fast arithmetic.
fn fraction_of_turn(angle: f32) -> u32 {
    if abs(angle) < 2.0 {
        return u32(i32(angle / RADIANS_PER_STEP));
    }
    let bits = bitcast<u32>(abs(angle));
    let mantissa = (bits & 0x7FFFFFu) | 0x800000u;
    let shift = min((bits >> 23u) - 118u, 63u);
    // The binary digits of 1/2π that matter at this exponent.
    let digits = vec4(0u, 0x28BE60DBu, 0x9391054Au, 0x7F09D5F4u);
    let near = select(digits.xyz, digits.yzw, shift >= 32u);
    let carry = f32(mantissa) * f32(funnel(near.y, near.z, shift % 32u)) / 4294967296.0;
    let steps = mantissa * funnel(near.x, near.y, shift % 32u) + u32(carry);
    return select(steps, 0u - steps, angle < 0.0);
}

fn cos_and_sin(angle: f32) -> vec2f {
    let steps = fraction_of_turn(angle);
    let quarter = (steps + 0x20000000u) >> 30u;
    let r = f32(i32(steps - (quarter << 30u))) * RADIANS_PER_STEP;
    let s = r * r;
    let cosine = 1.0 - s / 2.0 * (1.0 - s / 12.0 * (1.0 - s / 30.0 * (1.0 - s / 56.0)));
    let sine = r * (1.0 - s / 6.0 * (1.0 - s / 20.0 * (1.0 - s / 42.0 * (1.0 - s / 72.0))));
    let turned = select(vec2(cosine, sine), vec2(-sine, cosine), quarter % 2u == 1u);
    return select(turned, -turned, quarter >= 2u);
}

fn main(group: vec3u) {
    let row = group.y;
    let col = group.x * THREADS + thread;
    if row >= run[p.rows_at] || col >= p.count {
        return;
    }
    var angle = 0.0;
    for (var axis = 0u; axis < p.axes; axis++) {
        angle += f32(positions[at(p.positions, row, axis)]) * frequencies[at(p.frequencies, axis, col)];
    }
    let both = cos_and_sin(angle) * p.magnitude;
    y[at(p.y, row, col)] = both.x;
    y[at(p.y, row, p.count + col)] = both.y;
}
