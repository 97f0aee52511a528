// The rounds from `start` up to `end`.
fn rounds_between(start: i32, end: i32) -> i32 {
    return select(0, end - start, start < end);
}

fn remainder_i32(a: i32, b: i32) -> i32 {
    return select(a - b * divide_i32(a, b), 0, b == 0);
}

// Rounds down. It divides magnitudes, because drivers differ on negative operands.
fn divide_i32(a: i32, b: i32) -> i32 {
    let x = bitcast<u32>(abs(a));
    let y = bitcast<u32>(abs(b));
    let whole = x / y;
    let negative = 0u - whole - u32(whole * y != x);
    return select(bitcast<i32>(select(whole, negative, (a ^ b) < 0)), 0, b == 0);
}

fn remainder_u32(a: u32, b: u32) -> u32 {
    return select(a % b, 0u, b == 0u);
}

fn divide_u32(a: u32, b: u32) -> u32 {
    return select(a / b, 0u, b == 0u);
}

fn saturate_i32(x: f32) -> i32 {
    let whole = select(i32(x), 2147483647, x >= 2147483648.0);
    return select(whole, 0, is_nan(x));
}

fn saturate_u32(x: f32) -> u32 {
    let whole = select(u32(x), 4294967295u, x >= 4294967296.0);
    return select(whole, 0u, is_nan(x));
}

fn widen_f16(half: u32) -> f32 {
    let size = half & 0x7fffu;
    var bits = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
    if size < 0x400u {
        bits = bitcast<u32>(f32(size) * 0x1p-24f);
    }
    return bitcast<f32>(bits | ((half & 0x8000u) << 16u));
}

// To nearest even, which the built-in packing does not promise.
fn round_to_f16(x: f32) -> u32 {
    let size = bitcast<u32>(x) & 0x7fffffffu;
    var half = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
    if size < 0x38800000u {
        half = u32(round(abs(x) * 0x1p24f));
    } else if size > 0x7f800000u {
        half = 0x7e00u | ((size >> 13u) & 0x3ffu);
    }
    return half | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn round_to_bf16(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, (bits >> 16u) | 0x40u, is_nan(x));
}

fn odd_float_i32(a: i32) -> f32 {
    let size = odd_float_u32(bitcast<u32>(abs(a)));
    return select(size, -size, a < 0);
}

// Rounds to odd, so that a second rounding sees no false tie.
fn odd_float_u32(a: u32) -> f32 {
    let lost = 8u - min(countLeadingZeros(a), 8u);
    let kept = (a >> lost) << lost;
    return f32(kept | (u32(kept != a) << lost));
}

fn pow_of(x: f32, y: f32) -> f32 {
    let base = abs(x);
    var size = exp_of(y * log_of(base));
    if base == 0.0 || is_infinite(base) {
        size = select(0.0, infinity(), (base == 0.0) == (y < 0.0));
    } else if is_infinite(y) {
        size = select(0.0, infinity(), (base < 1.0) == (y < 0.0));
    } else if y == round(y) && abs(y) < 32.0 {
        // Small whole powers of small whole numbers come out exact.
        let n = u32(abs(y));
        let b1 = select(base, 1.0 / base, y < 0.0);
        let b2 = b1 * b1;
        let b4 = b2 * b2;
        let b8 = b4 * b4;
        size = select(1.0, b1, (n & 1u) != 0u) * select(1.0, b2, (n & 2u) != 0u) * select(1.0, b4, (n & 4u) != 0u)
            * select(1.0, b8, (n & 8u) != 0u) * select(1.0, b8 * b8, (n & 16u) != 0u);
    }
    size = select(size, 1.0, base == 1.0);
    let is_whole = y == round(y);
    if is_nan(x) || is_nan(y) || (x < 0.0 && !is_whole && !is_infinite(x)) {
        size = bitcast<f32>(0x7fc00000u | run.zero);
    } else if is_whole && y * 0.5 != round(y * 0.5) {
        size = with_sign(size, x);
    }
    return select(size, 1.0, (bitcast<u32>(y) << 1u) == 0u || bitcast<u32>(x) == 0x3f800000u);
}

fn tanh_of(x: f32) -> f32 {
    let grown = expm1_of(2.0 * min(abs(x), 9.0));
    return select(with_sign(select(grown / (grown + 2.0), 1.0, abs(x) >= 9.0), x), x, is_nan(x));
}

// Taylor's series below 1, and formula 7.1.26 of Abramowitz and Stegun from there on.
fn erf_of(x: f32) -> f32 {
    let a = min(abs(x), 5.0);
    let z = a * a;
    let tail = 1.0 / 9360.0 + z * (-1.0 / 75600.0 + z * (1.0 / 685440.0 + z * (-1.0 / 6894720.0)));
    let near = 1.0 + z * (-1.0 / 3.0 + z * (0.1 + z * (-1.0 / 42.0 + z * (1.0 / 216.0 + z * (-1.0 / 1320.0 + z * tail)))));
    let t = 1.0 / (1.0 + 0.3275911 * a);
    let far = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return select(with_sign(select(1.0 - far * exp(-z), 1.1283791671 * a * near, a < 1.0), x), x, is_nan(x));
}

fn expm1_of(x: f32) -> f32 {
    let tail = 1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0 + x * (1.0 / 40320.0)));
    let near = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * tail))));
    return select(exp_of(x) - 1.0, near, abs(x) < 0.5);
}

// A mask of minus infinity gives 0 on any driver.
fn exp_of(x: f32) -> f32 {
    return select(exp(x), 0.0, x < -104.0);
}

fn log2_of(x: f32) -> f32 {
    return select(log2(x), log_of(x) * 1.4426950409, abs(x - 1.0) < 0.4);
}

// The built-in has only an absolute bound near 1.
fn log_of(x: f32) -> f32 {
    return select(log(x), log_near_one(x - 1.0), abs(x - 1.0) < 0.4);
}

fn log1p_of(x: f32) -> f32 {
    return select(log(1.0 + x), log_near_one(x), abs(x) < 0.4);
}

// log(1 + x) as 2 atanh(x / (2 + x)).
fn log_near_one(x: f32) -> f32 {
    let s = x / (1.0 + 0.5 * x);
    let z = 0.25 * s * s;
    return s * (1.0 + z * (1.0 / 3.0 + z * (0.2 + z * (1.0 / 7.0 + z * (1.0 / 9.0 + z * (1.0 / 11.0))))));
}

fn atan2_of(y: f32, x: f32) -> f32 {
    let low = min(abs(x), abs(y));
    let high = max(abs(x), abs(y));
    let ratio = select(select(low / high, 1.0, low == high), 0.0, low == 0.0);
    let is_steep = ratio > 0.41421357;
    let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), is_steep);
    let z = t * t;
    let tail = 1.0 / 9.0 + z * (-1.0 / 11.0 + z * (1.0 / 13.0 + z * (-1.0 / 15.0)));
    var angle = t * (1.0 + z * (-1.0 / 3.0 + z * (0.2 + z * (-1.0 / 7.0 + z * tail))));
    angle += select(0.0, 0.7853981634, is_steep);
    angle = select(angle, 1.5707963268 - angle, abs(x) < abs(y));
    angle = select(angle, 3.1415926536 - angle, bitcast<i32>(x) < 0);
    return select(with_sign(angle, y), x + y, is_nan(x) || is_nan(y));
}

fn sin_of(x: f32) -> f32 {
    return circle(x).y;
}

fn cos_of(x: f32) -> f32 {
    return circle(x).x;
}

fn tan_of(x: f32) -> f32 {
    let point = circle(x);
    return point.y / point.x;
}

// The cosine and the sine. The built-ins have no bound beyond one turn, and a driver may regroup a
// reduction in floats, so the fraction of a turn is found in integers, from the bits of 1 / (2 pi).
fn circle(x: f32) -> vec2<f32> {
    let size = bitcast<u32>(x) & 0x7fffffffu;
    var r = abs(x);
    var quarter = 0u;
    if size > 0x3f490fdbu {
        var bits = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
        let first = (size >> 23u) - 118u;
        let word = first >> 5u;
        let shift = first & 31u;
        let high = (bits[word] << shift) | ((bits[word + 1u] >> 1u) >> (31u - shift));
        let low = (bits[word + 1u] << shift) | ((bits[word + 2u] >> 1u) >> (31u - shift));
        let mantissa = (size & 0x7fffffu) | 0x800000u;
        let turn = mantissa * high + high_half_u32(mantissa, low);
        quarter = (turn + 0x20000000u) >> 30u;
        r = (f32(bitcast<i32>(turn - (quarter << 30u))) + f32(mantissa * low) * 0x1p-32f) * 1.4629180793e-9;
    }
    let z = r * r;
    let s = r * (1.0 + z * (-1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z * (1.0 / 362880.0)))));
    let c = 1.0 + z * (-0.5 + z * (1.0 / 24.0 + z * (-1.0 / 720.0 + z * (1.0 / 40320.0))));
    var point = select(vec2(c, s), vec2(-s, c), (quarter & 1u) != 0u);
    point = select(point, -point, quarter >= 2u);
    point.y = bitcast<f32>(bitcast<u32>(point.y) ^ (bitcast<u32>(x) & 0x80000000u));
    return select(point, vec2(bitcast<f32>(0x7fc00000u | run.zero)), size >= 0x7f800000u);
}

fn high_half_i32(a: i32, b: i32) -> i32 {
    return bitcast<i32>(high_half_u32(bitcast<u32>(a), bitcast<u32>(b))) - ((a >> 31u) & b) - ((b >> 31u) & a);
}

fn high_half_u32(a: u32, b: u32) -> u32 {
    let first = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
    return (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u);
}

fn with_sign(size: f32, like: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(size) | (bitcast<u32>(like) & 0x80000000u));
}

fn infinity() -> f32 {
    return bitcast<f32>(0x7f800000u | run.zero);
}

fn is_infinite(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) == 0x7f800000u;
}

fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}
