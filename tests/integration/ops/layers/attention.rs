use super::{run, table};

#[test]
fn attention() {
    table(
        "Attention 23 | f32[1,1,1,2] -0.5 -0.25 | f32[1,1,2,2] -0.25 1 -0.5 1 | f32[1,1,2,1] 1 8 -> f32[1,1,1,1] 4.654579
        Attention 23 q_num_heads=2 kv_num_heads=1 is_causal=1 | f32[1,2,2] 1 1 1 0.5 | f32[1,2,1] 1 2 | f32[1,2,1] 1 8 -> f32[1,2,2] 1 1 6.11741 5.357215
        Attention 23 is_causal=1 | f32[1,1,1,1] 1 | f32[1,1,1,1] 2 | f32[1,1,1,1] 3 | _ | f32[1,1,1,1] 1 | f32[1,1,1,1] 8 -> f32[1,1,1,1] 4.344707 | f32[1,1,2,1] 1 2 | f32[1,1,2,1] 8 3
        Attention 23 softcap=1.0 qk_matmul_output_mode=3 | f64[1,1,1,1] 1 | f64[1,1,2,1] 1 2 | f64[1,1,2,1] 1 8 -> f64[1,1,1,1] 4.853054 | f64[1,1,2,1] 1 2 | f64[1,1,2,1] 1 8 | f64[1,1,1,2] 0.4495638 0.5504362
        Attention 23 softcap=0.5 | f32[1,1,1,1] 2 | f32[1,1,1,1] 3 | f32[1,1,1,1] 4 -> f32[1,1,1,1] 4 | f32[1,1,1,1] 3 | f32[1,1,1,1] 4 | f32[1,1,1,1] 6
        Attention 23 | f32[1,1,2,1] 0 0 | f32[1,1,2,1] 1 2 | f32[1,1,2,1] 5 8 | bool[2,1] 0 1 -> f32[1,1,2,1] 0 6.5
        Attention 23 | f32[1,1,2,1] 0 0 | f32[1,1,1,1] 1 | f32[1,1,1,1] 5 | f32[2,1] 3 -2 | f32[1,1,1,1] 2 | f32[1,1,1,1] 8 -> f32[1,1,2,1] 6.5 6.5
        Attention 24 | f32[1,1,2,1] 1 1 | f32[1,1,2,1] 1 2 | f32[1,1,2,1] 5 8 | bool[2,1] 0 1 -> f32[1,1,2,1] 0 5
        Attention 24 | f64[1,1,2,1] 1 1 | f64[1,1,2,1] 1 2 | f64[1,1,2,1] 5 8 | bool[2,1] 0 1 -> f64[1,1,2,1] 0 5
        Attention 24 is_causal=1 | f32[1,1,2,1] 1 1 | f32[1,1,2,1] 1 2 | f32[1,1,2,1] 5 8 | _ | _ | _ | i64[1] 1 -> f32[1,1,2,1] 0 5
        Attention 25 left_window_size=0 | f16[1,1,2,1] 0 0 | f16[1,1,2,1] 1 2 | f32[1,1,2,1] 4 8 -> f16[1,1,2,1] 6 8
        Attention 23 | f32[1,0,1,1] | f32[1,1,1,1] 1 | f32[1,1,1,1] 1 -> f32[1,0,1,1]
        Attention 23 | f32[1,1,1] 1 | f32[1,1,1] 1 | f32[1,1,1] 1 -> ! need `q_num_heads`
        Attention 23 | f32[1,1,1,1] 1 | f32[1,2,1,1] 1 1 | f32[1,2,1,1] 1 1 -> ! cannot share
        Attention 23 | f32[1,1,1,1] 1 | f32[1,1,1,1] 1 | f32[1,1,1,1] 1 | f32[2] 0 0 -> ! does not broadcast",
    );
}

#[test]
fn rotations() {
    table(
        "RotaryEmbedding 23 | f32[1,1,1,4] 1 2 3 4 | f32[1,1,2] 1 2 | f32[1,1,2] 3 5 -> f32[1,1,1,4] -8 -16 6 18
        RotaryEmbedding 23 interleaved=1 num_heads=1 rotary_embedding_dim=4 | f32[1,1,6] 2 5 5 4 2 3 | f32[2,2] 3 1 1 3 | f32[2,2] 3 2 2 1 | i64[1,1] 1 -> f32[1,1,6] -8 9 11 17 2 3
        RotaryEmbedding 23 | f32[1,1,1,4] 1 2 3 4 | f32[1,1,1] 1 | f32[1,1,1] 3 -> ! cannot rotate",
    );
}

#[test]
fn linear_attention() {
    table(
        "LinearAttention 29 q_num_heads=2 kv_num_heads=1 update_rule=linear | f32[1,2,2] 5 3 2 4 | f32[1,2,1] 5 2 | f32[1,2,1] 5 4 -> f32[1,2,2] 125 75 66 132 | f32[1,1,1,1] 33 | f32[1,2,1,1,1] 25 33
        LinearAttention 27 q_num_heads=1 kv_num_heads=1 | f32[1,1,1] 1 | f32[1,1,1] 1 | f32[1,1,1] 3 | f32[1,1,1,1] 2 | f32[1,1,1] -1 | f32[1,1,1] 0.5 -> f32[1,1,1] 1.86788 | f32[1,1,1,1] 1.86788",
    );
    let one = "f32[1,1,1] 1";
    let refusal = run(&format!("LinearAttention 27 q_num_heads=1 kv_num_heads=1 | {one} | {one} | {one}"), 2);
    assert!(refusal.unwrap_err().to_string().contains("`decay` goes with the gated rules"));
}
