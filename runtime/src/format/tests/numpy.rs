use std::fs;
use std::io::{Cursor, Write};

use super::{Folder, assert_refused, strings, within};
use crate::format::*;
use crate::tensor::{Complex64, Tensor, bf16, f16};
use crate::{Result, bail};

fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn read(bytes: &[u8]) -> Result<Tensor> {
    read_npy(Folder::new().file("x.npy", bytes))
}

pub(super) fn compressed(array: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
    archive.start_file("x.npy", options).unwrap();
    archive.write_all(array).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn arrays_are_read_in_any_order() {
    let cases = [
        (npy("'|u1'", "True", "(2, 3)", &[1, 4, 2, 5, 3, 6]), Tensor::from([[1u8, 2, 3], [4, 5, 6]])),
        (npy("'>i2'", "False", "(2,)", &[1, 2, 255, 254]), Tensor::from([0x0102i16, -2])),
        (
            npy("'>c8'", "False", "()", &[63, 128, 0, 0, 64, 0, 0, 0]),
            Tensor::scalar(Complex64::new(1.0, 2.0)),
        ),
        (npy("'|b1'", "False", "(2L,)", &[0, 7]), Tensor::from([false, true])),
        (npy("'<f4'", "True", "(0, 2)", &[]), Tensor::new::<f32>([0, 2], []).unwrap()),
        (npy("'>U2'", "False", "()", &[0, 0, 0, 0xE9, 0, 0, 0, 0]), strings(&[], &["é"])),
        (npy("'|S2'", "True", "(2, 2)", b"a\0c\0bb\0\0"), strings(&[2, 2], &["a", "bb", "c", ""])),
    ];
    for (bytes, want) in cases {
        assert_eq!(read(&bytes).unwrap(), want);
    }
}

#[test]
fn arrays_that_are_not_tensors_are_named() {
    let cases = [
        (npy("'|O'", "False", "(1,)", &[0; 8]), "pickled Python objects"),
        (npy("'<V2'", "False", "(1,)", &[0; 2]), "bfloat16"),
        (npy("'<U0'", "False", "(99999999999,)", &[]), "`<U0`"),
        (npy("[('a', '<f4')]", "False", "(1,)", &[0; 4]), "structured array"),
        (npy("'<f4'", "False", "(-1,)", &[]), "gives no shape"),
        (npy("'<f4'", "False", "(99999999999,)", &[]), "cut short"),
        (npy("'<f4'", "False", "(99999999999, 99999999999)", &[]), "too large"),
        (npy("'<U1'", "False", "()", &[255; 4]), "not valid Unicode"),
        (b"\x93NUMPY\x02\0\xFF\xFF\xFF\xFF".to_vec(), "the limit is 65535"),
    ];
    for (bytes, words) in cases {
        assert_refused(read(&bytes), words);
    }
}

#[test]
fn what_is_written_reads_back() {
    let folder = Folder::new();
    let named = [
        ("scalar", Tensor::scalar(f16::ONE)),
        ("a/b: ü.npy", Tensor::from([[1i64, 2], [3, 4]])),
        ("", Tensor::vector::<bool>([])),
        ("text", strings(&[3], &["", "naïve", "a\0b"])),
    ];
    for (_, tensor) in &named {
        write_npy(folder.path("x.npy"), tensor).unwrap();
        assert_eq!(&read_npy(folder.path("x.npy")).unwrap(), tensor);
    }
    for count in [0, named.len()] {
        let borrowed: Vec<_> = named[..count].iter().map(|(name, tensor)| (*name, tensor)).collect();
        write_npz(folder.path("x.npz"), &borrowed).unwrap();
        let read = within(0).scope(|| read_npz(folder.path("x.npz"))).unwrap();
        assert_eq!(read.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect::<Vec<_>>(), borrowed);
    }
}

#[test]
fn decompression_is_limited_and_checked() {
    let folder = Folder::new();
    let path = folder.file("x.npz", compressed(&npy("'|u1'", "False", "(5000,)", &[0; 5000])));
    assert_eq!(read_npz(&path).unwrap(), [("x".into(), Tensor::from([0u8; 5000]))]);
    assert_refused(within(4000).scope(|| read_npz(&path)), "the limit `decompressed_bytes` is 4000");

    write_npz(&path, &[("x", &Tensor::from([0xABu8; 4]))]).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let elements = bytes.windows(4).position(|window| window == [0xAB; 4]).unwrap();
    bytes[elements] = 0;
    assert_refused(
        read_npz(folder.file("flipped.npz", bytes)),
        "array `x`: this is not a NumPy array (.npy), or it is damaged",
    );
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = Folder::new();
    let (path, one) = (folder.file("out.npz", "old"), Tensor::scalar(1));
    assert_refused(
        write_npz(&path, &[("a", &one), ("b", &Tensor::scalar(bf16::ONE))]),
        "array `b`: NumPy's files cannot hold bfloat16",
    );
    assert_refused(write_npz(&path, &[("a", &one), ("a", &one)]), "two arrays are named `a`");
    assert_refused(write_npz(&path, &[(&"a".repeat(70_000), &one)]), "too long");
    assert_refused(write_atomically(&path, |_| bail!("stopped")), "out.npz`: stopped");
    assert_refused(write_npy(folder.path("absent/x.npy"), &one), "there is no folder");
    assert_refused(write_npy(folder.path(""), &one), "this is a folder");
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn replacing_a_file_keeps_its_permissions_and_links() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = Folder::new();
    let (target, link) = (folder.file("target.npy", "old"), folder.path("link.npy"));
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&target, &link).unwrap();
    write_npy(&link, &Tensor::scalar(1)).unwrap();
    assert_eq!(read_npy(&target).unwrap(), Tensor::scalar(1));
    assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o640);
}
