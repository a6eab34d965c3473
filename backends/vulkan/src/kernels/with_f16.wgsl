enable f16;

alias Half4 = vec4<f16>;

fn narrow(v: vec4f) -> Half4 {
    return Half4(v);
}

fn widen(v: Half4) -> vec4f {
    return vec4f(v);
}
