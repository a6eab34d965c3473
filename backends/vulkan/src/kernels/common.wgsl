// What every kernel starts with. `brisq_gpu::kernel` says what each computes; these files only say how.
// A kernel's parameters are `p`, and `main` gets its workgroup's place. Its buffers get their bindings by name, and each
// one of floats, such as `x`, gets a function `x_quad` that reads four places. `unroll.rs` expands `#for` and `#if`.

var<storage> run: array<u32>;

// The thread's number in its workgroup.
var<private> thread: u32;

const ABSENT = 0xFFFFFFFFu;
const LOWEST = -3.0e38f;
const LEAST_HALF = 0x1p-24f;
const LARGEST_HALF = 65504.0;
const QUAD = vec4(0u, 1u, 2u, 3u);

fn at(view: View, row: u32, col: u32) -> u32 {
    return view.at + row * view.stride + col;
}

// Four columns from `col`, of which those from `end` on repeat the last. So reading them is always safe.
fn quad_cols(col: u32, end: u32) -> vec4u {
    return min(col + QUAD, vec4(end - 1u));
}

fn has(view: View) -> bool {
    return view.at != ABSENT;
}

fn total(v: vec4f) -> f32 {
    return (v.x + v.y) + (v.z + v.w);
}

fn ceil_div(count: u32, size: u32) -> u32 {
    return (count + size - 1u) / size;
}

// The two halves in a word. A Vulkan driver may unpack subnormal ones as zero, so those are worked out as integers.
fn exact_halves(word: u32) -> vec2f {
    if KEEPS_SUBNORMALS == 1u {
        return unpack2x16float(word);
    }
    let bits = vec2(word << 16u, word);
    let size = vec2f((bits >> vec2(16u)) & vec2(0x3FFu)) * LEAST_HALF;
    let subnormal = bitcast<vec2f>(bitcast<vec2u>(size) | (bits & vec2(0x80000000u)));
    return select(unpack2x16float(word), subnormal, (bits & vec2(0x7C000000u)) == vec2(0u));
}

// Four halves, for where it does no harm if subnormal ones become zero.
fn halves(words: vec2u) -> vec4f {
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}

// The sigmoid's argument is clamped where exp would overflow, which some GPUs turn into NaN.
fn sigmoid(v: vec4f) -> vec4f {
    return 1.0 / (1.0 + exp(-clamp(v, vec4(-80.0), vec4(80.0))));
}

fn safe_tanh(v: vec4f) -> vec4f {
    return 2.0 * sigmoid(2.0 * v) - 1.0;
}
