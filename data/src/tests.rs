//! Files as users save them read as the clean file does, and bad ones name their fault.

use std::fs;
use std::io::Cursor;

use image::{DynamicImage, ImageBuffer, ImageFormat, Luma, Rgb};
use tegula_ir::scalar::{Elem, Scalar};
use tegula_ir::tensor::Tensor;

use super::format::Loaded;
use super::staged::Staged;
use super::{Format, Wanted, convert};
use crate::Result;

fn read_wanted(name: &str, file: &[u8], elem: Elem, shape: &[Option<usize>]) -> Result<Loaded> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, file).unwrap();
    Format::of(&path)?.read(&path, &Wanted { name: "x", elem, shape: shape.to_vec() })
}

fn read(name: &str, file: impl AsRef<[u8]>, elem: Elem, rank: usize) -> Result<Loaded> {
    read_wanted(name, file.as_ref(), elem, &vec![None; rank])
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.iter().map(convert::number).collect()
}

#[track_caller]
fn assert_fails(result: Result<Loaded>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "`{message}` lacks `{cause}`");
}

fn npy(version: u8, descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}\n");
    let length = (header.len() as u32).to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &length[..if version == 1 { 2 } else { 4 }], header.as_bytes(), data]
        .concat()
}

fn encoded(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

#[test]
fn every_type_survives_every_exact_format() {
    let mut rng = fastrand::Rng::with_seed(1);
    for elem in Elem::ALL {
        for shape in [vec![], vec![1], vec![5], vec![3, 4], vec![1, 4], vec![4, 1], vec![0]] {
            let mut tensor = Tensor::zeros(elem, shape.clone());
            for at in 0..tensor.len() {
                let value = match elem {
                    Elem::Bool => Scalar::bool(rng.bool()),
                    _ if elem.is_int() => Scalar::int(elem, rng.i64(..)),
                    _ => convert::real(elem, (rng.f64() - 0.5) * 10f64.powi(rng.i32(-6..4))),
                };
                tensor.set(at, value);
            }
            for name in ["é x.NPY", "x.safetensors", "x.csv", "x.tsv", "x.bin"] {
                let mut file = Vec::new();
                Format::of(name.as_ref()).unwrap().write("x", &tensor, &mut file).unwrap();
                let shape: Vec<_> = shape.iter().copied().map(Some).collect();
                assert_eq!(read_wanted(name, &file, elem, &shape).unwrap().tensor, tensor, "{name}");
            }
        }
    }
}

#[test]
fn npy_of_any_version_and_order_reads_alike() {
    for version in 1..=3 {
        for (fortran, stored) in [(false, [1i16, 2, 3, 4, 5, 6]), (true, [1, 4, 2, 5, 3, 6])] {
            for (descr, data) in
                [("'<i2'", stored.map(i16::to_le_bytes)), ("'>i2'", stored.map(i16::to_be_bytes))]
            {
                let file = npy(version, descr, fortran, "(2, 3)", data.as_flattened());
                let tensor = read("x.npy", file, Elem::I16, 2).unwrap().tensor;
                assert_eq!((values(&tensor), tensor.shape), (vec![1., 2., 3., 4., 5., 6.], vec![2, 3]));
            }
        }
    }
    let cube = read("x.npy", npy(1, "'|u1'", true, "(2L, 2L, 2L)", &[0, 4, 2, 6, 1, 5, 3, 7]), Elem::U8, 3);
    assert_eq!(cube.unwrap().tensor.bytes, [0, 1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn wider_types_convert_with_a_note_and_lossy_ones_do_not() {
    let one = |descr, bytes: [u8; 8], elem| read("x.npy", npy(1, descr, false, "(1,)", &bytes), elem, 1);
    let narrowed = one("'<f8'", 0.1f64.to_le_bytes(), Elem::F32).unwrap();
    assert_eq!(narrowed.tensor.get(0), Scalar::f32(0.1));
    assert!(narrowed.notes[0].ends_with("converted from f64 to f32"));
    assert_eq!(one("'<i8'", (-7i64).to_le_bytes(), Elem::I32).unwrap().tensor.get(0), Scalar::i32(-7));
    assert_fails(
        one("'<i8'", (1i64 << 31).to_le_bytes(), Elem::I32),
        "[0] is 2147483648, which does not fit",
    );
    assert_fails(one("'<u8'", u64::MAX.to_le_bytes(), Elem::I64), "18446744073709551615");
    assert_fails(one("'<f8'", 1e300f64.to_le_bytes(), Elem::F32), "does not fit");
    assert_fails(one("'<f8'", 1.5f64.to_le_bytes(), Elem::I32), "expected elements of type i32, found f64");
    assert_fails(one("'<c8'", [0; 8], Elem::F32), "found '<c8'");
}

#[test]
fn lying_headers_are_refused() {
    let claims = |shape| read("x.npy", npy(1, "'<f4'", false, shape, &[0; 8]), Elem::F32, 1);
    assert_fails(claims("(1000000000000,)"), "4000000000000 bytes, but 8 bytes follow");
    assert_fails(claims("(1,)"), "4 bytes, but 8 bytes follow");
    assert_fails(claims("(4294967296, 4294967296, 2)"), "more elements than any file");
    assert_fails(claims(&"(".repeat(5000)), "records");
    assert_fails(read("x.npy", b"\x93NUMPY\x02\0\xff\xff\xff\xff{", Elem::F32, 1), "the limit is");

    assert_fails(
        read("x.npy", npy(1, "'<f4'", false, "(2000000000, 0)", &[]), Elem::F32, 2),
        "the limit is 2^30",
    );

    let mut png = Vec::new();
    let mut writer = png::Encoder::new(&mut png, 16_000, 16_000).write_header().unwrap();
    writer.write_chunk(png::chunk::IDAT, &[0x78, 1]).unwrap();
    drop(writer);
    assert_fails(read("x.png", png, Elem::U8, 2), "ends before all of its 16000 by 16000 pixels");

    let header = br#"{"x":{"dtype":"F32","shape":[1000000000],"data_offsets":[0,4000000000]}}"#;
    let file = [&(header.len() as u64).to_le_bytes(), &header[..]].concat();
    assert_fails(read("x.safetensors", file, Elem::F32, 1), "not a whole safetensors file");

    let mut jpeg = encoded(ImageBuffer::from_pixel(8, 8, Luma([9u8])), ImageFormat::Jpeg);
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[frame + 5..frame + 9].copy_from_slice(&[0x30, 0, 0x30, 0]);
    assert_fails(read("x.jpg", &jpeg, Elem::U8, 2), "ends before all of its 12288 by 12288 pixels");
    jpeg[frame + 5..frame + 9].fill(0xf0);
    assert_fails(read("x.jpg", &jpeg, Elem::U8, 2), "the limit is");
}

#[test]
fn a_file_cut_short_is_never_read_and_a_damaged_one_never_panics() {
    let mut rng = fastrand::Rng::with_seed(2);
    let tensor = Tensor { elem: Elem::U8, shape: vec![9, 11], bytes: (0..99).map(|_| rng.u8(..)).collect() };
    for name in ["x.npy", "x.safetensors", "x.png", "x.jpg", "x.bin", "x.csv"] {
        let mut file = Vec::new();
        Format::of(name.as_ref()).unwrap().write("x", &tensor, &mut file).unwrap();
        let attempt = |file: &[u8]| read_wanted(name, file, Elem::U8, &[Some(9), Some(11)]);
        for _ in 0..60 {
            // A PNG's last bytes hold no pixels, and a table cut between rows is a shorter table.
            let cut = attempt(&file[..rng.usize(..file.len() - 20)]);
            assert!(cut.is_err() || name == "x.csv", "{name}");
            let mut damaged = file.clone();
            damaged[rng.usize(..file.len())] = rng.u8(..);
            if let Ok(Loaded { tensor, .. }) = attempt(&damaged) {
                assert_eq!(tensor.len(), tensor.shape.iter().product::<usize>());
            }
        }
    }
}

#[test]
fn tables_as_people_save_them_read_alike() {
    let files: [&[u8]; 18] = [
        b"1.5,-2\n3,400\n",
        b"\xef\xbb\xbf1.5,-2\r\n3,400",
        b"1.5,-2\r3,400\r",
        b"Readings; May 2024\n\nleft,right\n1.5,-2\n,\n3,400\n\n",
        b"# a, b; c\n1.5, -2 # first\n\n3, 4e2\n",
        b"a\tb\n1.5\t-2\n3\t400\n",
        b"caf\xe9;b\n1,5;-2\n3;400\n",
        b"sep=;\n1,5;-2;\n3;400;\n",
        b"sep=|\n1.5|-2\n3|400\n",
        b"\"1,5\",\"-2\"\n\"3\",\"400\"\n",
        b"  1.5   -2\n  3.0  400\n",
        b",x1,e2\n,1.5,\xe2\x88\x922\n,+3,400\xc2\xa0\n",
        b"\"two\nlines\",b\n1.5,-2\n3,400\n",
        b"na,k\n-,mg\n1.5,-2\n3,400\n",
        b"1.5|-2\n3|400\n",
        b"1.5,\t-2\n3,\t400\n",
        b"\xff\xfe1\x00,\x005\x00\t\x00-\x002\x00\n\x003\x00\t\x004\x000\x000\x00",
        b"Title,\n,\n1.5,-2\n3,400\n",
    ];
    for file in files {
        let tensor = read("x.CSV", file, Elem::F32, 2).unwrap().tensor;
        assert_eq!((values(&tensor), tensor.shape), (vec![1.5, -2., 3., 400.], vec![2, 2]), "{file:?}");
    }
    for file in ["1,2,3\n", "n\n1\n2\n3.0\n", "Title\n\"\"\nSensor 1\n1\n2\n3\n"] {
        assert_eq!(values(&read("x.csv", file, Elem::I32, 1).unwrap().tensor), [1., 2., 3.]);
    }
}

#[test]
fn doubtful_tables_name_the_cause() {
    for (file, cause) in [
        ("1,2\n\n3\n", "line 3, column 2: expected 2 values"),
        ("1,2\n3,4,5\n", "line 2, column 3: expected 2 values"),
        ("1,x\n3,4\n", "line 1, column 2: expected f32, found `x`"),
        ("a,b\n1,\n3,4\n", "line 2, column 2: expected f32, found an empty cell"),
        ("#N/A,2\n3,4\n", "found `#N/A`"),
        ("NA,NA\n3,4\n", "found `NA`"),
        ("1,2\ntotal,3\n", "found `total`"),
        ("mass\nabout 1.5\n2\n", "found `about 1.5`"),
        ("a,b\n1 kg,2 kg\n3,4\n", "found `1 kg`"),
        ("1e99,2\n", "found `1e99`"),
        (",a,b\n0,1,2\n", "index=False"),
        ("1.234;5\n", "`1.234` could be a decimal or a number of thousands"),
        ("\"1,234\",5\n", "`1,234` could be"),
        ("1.234,5;6\n", "both points and commas"),
        ("1\0,\x002\0", r"found `1\0`"),
        ("1\u{a0}234\n", r"found `1\u{a0}234`"),
        ("1\n#WERT!\n3\n", "line 2, column 1: expected f32, found `#WERT!`"),
        ("1\n1.#INF\n", "found `1.#INF`"),
        ("a\n\"\"\n1\n", "line 2: expected f32, found an empty cell"),
        ("a,b\n", "no row holds a number"),
    ] {
        assert_fails(read("x.csv", file, Elem::F32, 2), cause);
    }
    for file in ["1,5\n2,5\n", "1,5\n2\n", "1\n2,5\n"] {
        assert_fails(read("x.csv", file, Elem::F32, 1), "decimal marks");
    }
    assert_fails(read("x.csv", "256\n", Elem::U8, 1), "expected u8, found `256`");
}

#[test]
fn a_row_that_may_be_a_header_is_noted() {
    for (file, note) in [
        ("a,b\n1,2\n", "took line 1, `a, b`, as a header"),
        ("a,b\n1,2,3\n", "as a title"),
        ("0,1\n0.5,2.5\n", "header=False"),
    ] {
        let notes = read("x.csv", file, Elem::F32, 2).unwrap().notes;
        assert!(notes[0].contains(note), "{notes:?}");
    }
    assert!(read("x.csv", "0,1\n2,3\n", Elem::F32, 2).unwrap().notes.is_empty());
}

#[test]
fn a_table_past_the_limit_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(crate::file::MOST_TEXT_BYTES + 1).unwrap();
    let wanted = Wanted { name: "x", elem: Elem::F32, shape: vec![None] };
    assert_fails(Format::Csv(',').read(file.path(), &wanted), "the limit of 256 MiB");
}

/// A PNG of one row, of a depth that the `image` crate does not write.
fn packed_png(depth: png::BitDepth, palette: Option<&[u8]>, row: u8) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, 3, 1);
    encoder.set_depth(depth);
    if let Some(palette) = palette {
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette(palette);
    }
    encoder.write_header().unwrap().write_image_data(&[row]).unwrap();
    file
}

#[test]
fn png_depths_and_palettes_give_their_values() {
    let bits = packed_png(png::BitDepth::One, None, 0b1010_0000);
    assert_eq!(read("x.png", &bits, Elem::U8, 2).unwrap().tensor.bytes, [255, 0, 255]);
    assert_eq!(read("x.png", &bits, Elem::Bool, 2).unwrap().tensor.bytes, [1, 0, 1]);
    let indexed = packed_png(png::BitDepth::Two, Some(&[1, 2, 3, 40, 50, 60]), 0b0100_0100);
    assert_eq!(read("x.png", indexed, Elem::U8, 3).unwrap().tensor.bytes, [40, 50, 60, 1, 2, 3, 40, 50, 60]);
    let deep = encoded(ImageBuffer::from_pixel(1, 1, Luma([32768u16])), ImageFormat::Png);
    assert_eq!(read("x.png", &deep, Elem::F32, 2).unwrap().tensor.get(0), Scalar::f32(0.500_007_6));
    assert_eq!(values(&read("x.png", &deep, Elem::U16, 2).unwrap().tensor), [32768.]);
}

#[test]
fn images_convert_to_the_declared_channels() {
    let greys = encoded(ImageBuffer::from_fn(256, 1, |x, _| Rgb([x as u8; 3])), ImageFormat::Png);
    assert!(read("x.jpg", &greys, Elem::U8, 2).unwrap().tensor.bytes.into_iter().eq(0..=255));
    let opaque = read_wanted("x.png", &greys, Elem::U8, &[None, None, Some(4)]).unwrap().tensor;
    assert_eq!((&opaque.shape[..], &opaque.bytes[4..8]), (&[1, 256, 4][..], &[1, 1, 1, 255][..]));
    assert_fails(read("x.png", &greys, Elem::U8, 1), "expected u8[_], found an image");
}

#[test]
fn floats_are_written_as_samples_from_black_to_white() {
    let bytes = [-1.0, 0.5, 2.0, f32::NAN].map(f32::to_le_bytes).concat();
    let mut file = Vec::new();
    Format::Image(ImageFormat::Png)
        .write("x", &Tensor { elem: Elem::F32, shape: vec![2, 2], bytes }, &mut file)
        .unwrap();
    assert_eq!(read("x.png", file, Elem::U8, 2).unwrap().tensor.bytes, [0, 128, 255, 0]);
}

#[test]
fn a_jpeg_is_turned_as_its_exif_says() {
    let left_white = ImageBuffer::from_fn(16, 8, |x, _| Luma([if x < 8 { 255u8 } else { 0 }]));
    let plain = encoded(left_white, ImageFormat::Jpeg);
    let turn_clockwise =
        b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let tensor =
        read("x.JPEG", [&plain[..2], turn_clockwise, &plain[2..]].concat(), Elem::U8, 2).unwrap().tensor;
    assert_eq!(tensor.shape, [16, 8]);
    assert!(
        tensor.bytes[..64].iter().all(|&top| top > 250)
            && tensor.bytes[64..].iter().all(|&bottom| bottom < 5)
    );
}

#[test]
fn a_raw_file_decides_at_most_one_extent() {
    assert_eq!(read_wanted("x.bin", &[0; 24], Elem::F32, &[None, Some(2)]).unwrap().tensor.shape, [3, 2]);
    assert_fails(
        read_wanted("x.bin", &[0; 20], Elem::F32, &[None, Some(2)]),
        "a multiple of 8 bytes, found 20",
    );
    assert_fails(read("x.bin", [0; 24], Elem::F32, 2), "-D");
}

#[test]
fn a_failed_output_leaves_every_file_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let (old, new) = (folder.path().join("old"), folder.path().join("new"));
    fs::write(&old, "before").unwrap();
    let mut staged = Staged::default();
    staged.write(&old, |to| to.write_all(b"after")).unwrap();
    let full =
        staged.write(&new, |to| to.write_all(b"half").and(Err(std::io::ErrorKind::StorageFull.into())));
    assert!(full.unwrap_err().to_string().contains("cannot write"));
    drop(staged);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(fs::read(&old).unwrap(), b"before");
}
