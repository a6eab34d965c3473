alias Half4 = vec2u;

fn narrow(v: vec4f) -> Half4 {
    return vec2(pack2x16float(v.xy), pack2x16float(v.zw));
}

fn widen(v: Half4) -> vec4f {
    return halves(v);
}
