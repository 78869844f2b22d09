use super::table;

#[test]
fn arithmetic() {
    table(
        "Add 14 | f32[2,1] 1 2 | f32[2] 10 20 -> f32[2,2] 11 21 12 22
        Add 14 | i8[2] 127 1 | i8[] 1 -> i8[2] -128 2
        Add 14 | f32[0,3] | f32[3] 1 2 3 -> f32[0,3]
        Add 14 | f32[2] 1 2 | f32[3] 1 2 3 -> ! broadcast
        Sub 14 | u8[1] 1 | u8[1] 2 -> u8[1] 255
        Mul 14 | f16[2] 300 1.5 | f16[] 300 -> f16[2] inf 450
        Div 14 | i32[3] -7 7 -2147483648 | i32[3] 2 0 -1 -> i32[3] -3 0 -2147483648
        Mod 13 | i64[4] -7 7 -7 7 | i64[4] 3 -3 -3 0 -> i64[4] 2 -2 -1 0
        Mod 13 fmod=1 | f32[2] -7 7 | f32[2] 3 -3 -> f32[2] -1 1
        Mod 28 | f32[4] 0 -0 -1 inf | f32[4] -2 2 inf 2 -> f32[4] -0 0 inf nan
        Neg 13 | i8[2] -128 5 -> i8[2] -128 -5
        Abs 13 | f32[2] -0 -inf -> f32[2] 0 inf
        Sign 13 | f32[4] -3 0 2 nan -> f32[4] -1 0 1 nan
        Round 22 | f32[4] 0.5 1.5 2.5 -0.5 -> f32[4] 0 2 2 -0
        Expm1 29 | f32[2] 1e-8 -inf -> f32[2] 1e-8 -1
        Log1p 29 | f32[3] 1e-8 -1 -2 -> f32[3] 1e-8 -inf nan
        Clip 13 | f32[4] -5 1 5 nan | f32[] 0 | f32[] 2 -> f32[4] 0 1 2 nan
        Clip 13 | i32[2] -5 5 | _ | i32[] 2 -> i32[2] -5 2
        Clip 13 | i32[2] -5 5 | i32[] 3 | i32[] 2 -> i32[2] 2 2
        Max 13 | f32[3] 1 nan 3 | f32[] 2 | f32[3] 0 0 nan -> f32[3] 2 nan nan
        Min 13 | u64[1] 18446744073709551615 -> u64[1] 18446744073709551615
        Sum 13 | f32[2] 1 2 | f32[] 10 | f32[2,1] 100 200 -> f32[2,2] 111 112 211 212
        Mean 13 | f16[1] 60000 | f16[1] 60000 -> f16[1] 60000",
    );
}

#[test]
fn powers() {
    table(
        "Pow 15 | f32[2] -3 0.5 | f32[] 2 -> f32[2] 9 0.25
        Pow 15 | f16[2] -3 2 | i64[] 3 -> f16[2] -27 8
        Pow 15 | f32[2] -2 -0 | f32[] -3 -> f32[2] -0.125 -inf
        Pow 15 | f32[4] 4 -0 -inf -1 | f32[] 0.5 -> f32[4] 2 0 inf nan
        Pow 15 | f32[2] nan 0 | f32[] 0 -> f32[2] 1 1
        Pow 15 | f32[] 3 | f32[1,1] 2 -> f32[1,1] 9
        Pow 15 | f32[2] -1 -1 | i64[2] 16777217 2 -> f32[2] -1 1
        Pow 15 | i64[4] 3 2 -1 0 | i32[4] 39 -1 -3 0 -> i64[4] 4052555153018976267 0 -1 1
        Pow 15 | i32[2] 9 2 | f32[2] 0.5 1.5 -> i32[2] 3 2",
    );
}

#[test]
fn activations() {
    table(
        "Relu 14 | f32[3] -1 2 nan -> f32[3] 0 2 nan
        LeakyRelu 16 alpha=0.5 | f32[2] -3 3 -> f32[2] -1.5 3
        PRelu 16 | i32[2] -3 3 | i32[] 2 -> i32[2] -6 3
        Sigmoid 13 | f32[3] -inf 0 200 -> f32[3] 0 0.5 1
        Softplus 22 | f32[3] 1000 0 -30 -> f32[3] 1000 0.6931472 9.357623e-14
        Elu 22 alpha=2.0 | f32[2] -1 1 -> f32[2] -1.2642411 1
        Selu 22 | f32[2] -1 1 -> f32[2] -1.1113307 1.050701
        Celu 28 alpha=2.0 | f32[2] -1 1 -> f32[2] -0.7869387 1
        HardSwish 22 | f32[3] -4 1 4 -> f32[3] -0 0.6666667 4
        Mish 22 | f32[2] 1 100 -> f32[2] 0.8650984 100
        Gelu 20 | f32[2] -1 1 -> f32[2] -0.15865526 0.8413447
        Gelu 20 approximate=tanh | f32[2] -1 1 -> f32[2] -0.15880801 0.841192
        Gelu 20 approximate=fast | f32[] 1 -> ! tanh
        SwiGLU 28 | f32[1] 1 | f32[1] 2 -> f32[1] 1.4621172
        GeGLU 29 | f32[2] 1 2 | f32[1] 2 -> ! all
        Shrink 9 bias=1.5 lambd=1.5 | i32[3] -4 1 4 -> i32[3] -2 0 2",
    );
}

#[test]
fn logic_and_bits() {
    table(
        "Equal 19 | f32[2] nan 0 | f32[2] nan -0 -> bool[2] 0 1
        Equal 19 | String[2] a b | String[] b -> bool[2] 0 1
        LessOrEqual 16 | f32[3] 1 2 nan | f32[] 1 -> bool[3] 1 0 0
        Xor 7 | bool[2] 0 1 | bool[2,1] 0 1 -> bool[2,2] 0 1 1 0
        Where 16 | bool[2] 1 0 | i64[] 5 | i64[2,1] 6 7 -> i64[2,2] 5 6 5 7
        Where 16 | bool[2] 1 0 | String[] a | String[] b -> String[2] a b
        IsNaN 20 | F8E4M3Fnuz[2] nan 1 -> bool[2] 1 0
        IsInf 20 detect_negative=0 | f16[3] inf -inf nan -> bool[3] 1 0 0
        BitwiseNot 18 | i8[1] 5 -> i8[1] -6
        BitShift 28 direction=RIGHT | i8[3] -8 -8 8 | i8[3] 1 9 -1 -> i8[3] -4 -1 0
        BitShift 11 direction=LEFT | u8[2] 3 3 | u8[2] 7 8 -> u8[2] 128 0",
    );
}

#[test]
fn older_forms() {
    table(
        "Add 6 broadcast=1 axis=0 | f32[2,2] 1 2 3 4 | f32[2] 10 20 -> f32[2,2] 11 12 23 24
        Sub 6 broadcast=1 | f32[2,2] 1 2 3 4 | f32[2] 1 2 -> f32[2,2] 0 0 2 2
        Less 6 broadcast=1 axis=0 | f32[2,1] 1 5 | f32[2] 3 3 -> bool[2,1] 1 0
        Mul 6 | f32[2] 1 2 | f32[] 3 -> ! `broadcast` is not set
        Mul 6 broadcast=1 | f32[] 3 | f32[2] 1 2 -> ! does not broadcast
        Div 6 broadcast=1 axis=1 | f32[2,2] 1 2 3 4 | f32[2,2] 1 2 3 4 -> ! does not fit
        PRelu 6 | f32[1,2,2] -1 -1 -1 -1 | f32[2] 2 3 -> f32[1,2,2] -2 -2 -3 -3
        Erf 9 | i32[3] -9 0 9 -> i32[3] -1 0 1
        Clip 6 max=1.0 | f32[2] -5 5 -> f32[2] -5 1",
    );
}
