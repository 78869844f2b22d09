use super::table;

#[test]
fn determinants() {
    table(
        "Det 22 | f32[2,2,2] 0 1 2 3 1 2 2 4 -> f32[2] -2 0
        Det 22 | f32[0,0] -> f32[] 1
        Det 11 | f32[1,2] 1 2 -> ! [..batch, n, n]",
    );
}

#[test]
fn einstein_sums() {
    table(
        "Einsum 12 equation=ij,jk->ki | f32[2,2] 1 2 3 4 | f32[2,1] 10 1 -> f32[1,2] 12 34
        Einsum 12 equation=bA | i32[2,1] 1 2 -> i32[1,2] 1 2
        Einsum 12 equation=ii | i64[2,2] 1 2 3 4 -> i64[] 5
        Einsum 12 equation=iji->ji | i32[2,2,2] 0 1 2 3 4 5 6 7 -> i32[2,2] 0 5 2 7
        Einsum 12 equation=...i,...i | f32[2,1,2] 1 2 3 4 | f32[2,2] 1 0 1 1 -> f32[2,2] 1 3 3 7
        Einsum 12 equation=i,j,j->i | i8[2] 1 100 | i8[2] 1 2 | i8[2] 1 1 -> i8[2] 3 44
        Einsum 12 equation=i,i | f32[0] | f32[0] -> f32[] 0
        Einsum 12 equation=i,i | f32[2] 1 2 | f32[3] 1 2 3 -> ! sizes 2 and 3
        Einsum 12 equation=i->ij | f32[1] 1 -> ! in an input
        Einsum 12 equation=i.j | f32[1,1] 1 -> ! only letters
        Einsum 12 equation=ij | f32[1] 1 -> ! rank 1",
    );
}
