use super::*;

#[test]
fn built_in_profiles_have_their_figures_and_print_as_they_parse() {
    let (host, mut ipu) = (Profile::load("host").unwrap(), Profile::load("ipu-mk2").unwrap());
    assert!(host.memory.is_none() && DataType::ALL.iter().all(|&dtype| host.supports(dtype)));
    assert_eq!(ipu.memory, Some(1472 * 638_976));
    assert!(ipu.supports(DataType::I64) && !ipu.supports(DataType::F64) && !ipu.supports(DataType::BF16));
    assert_eq!(ipu.flops_in(DataType::F16), 250e12);
    ipu.io_tiles = 32;
    assert_eq!((ipu.io_memory(), ipu.compute_memory()), (Some(32 * 638_976), Some(1440 * 638_976)));
    for profile in [host, ipu] {
        assert_eq!(profile.to_string().parse::<Profile>().unwrap(), profile);
    }
}

#[test]
fn rates_that_a_file_leaves_out_are_marked_as_assumed() {
    let profile: Profile = "version = 1\nmemory = 4096\nlink.bandwidth = 1_000".parse().unwrap();
    assert_eq!((profile.memory, profile.link.seconds(500)), (Some(4096), 0.5));
    let is_assumed = |key: &str| profile.assumed.iter().any(|assumed| assumed == key);
    assert!(is_assumed("remote.bandwidth") && !is_assumed("link.bandwidth"));
}

#[test]
fn a_mistake_names_its_line_and_key() {
    let cases = [
        ("memroy = 1", "line 2: `memroy`: a profile has no such key\nhelp: did you mean `memory`?"),
        ("memory = \"64 parsecs\"", "line 2: `memory`: `64 parsecs` is not a size"),
        ("memory = -1", "line 2: `memory`: it must be a whole number of bytes"),
        ("devices = 0", "line 2: `devices`: it must be a whole number from 1 to 1024"),
        ("tiles = 4\nio_tiles = 4", "line 3: `io_tiles`: it must be less than `tiles`, which is 4"),
        ("types = [\n\"bool\",\n\"flaot32\"]", "line 4: `types`: `flaot32` is not a data type"),
        ("[link]\nbandwidth = nan", "line 3: `link.bandwidth`: it must be a finite number"),
        ("[link]\nlatency = -1.0", "line 3: `link.latency`: it must be a number of seconds"),
        ("[flops]\nfloat32 = 0", "line 3: `flops.float32`: it must be a finite number"),
        (
            "tiles = \"4\"",
            "line 2: `tiles`: it must be a whole number from 1 to 4294967295\nhelp: write it without",
        ),
        ("remote = 3", "line 2: `remote`: it must be a table"),
        ("tiles = 1\ntiles = 2", "line 3: `tiles = 2`: duplicate key"),
    ];
    for (text, wanted) in cases {
        let message = format!("version = 1\n{text}").parse::<Profile>().unwrap_err().to_string();
        assert!(message.starts_with(wanted), "{text}: {message}");
    }
    assert!(
        "version = 2\nnew = 1"
            .parse::<Profile>()
            .unwrap_err()
            .to_string()
            .contains("`version`: it must be 1")
    );
    let pasted = "version =\u{a0}1".parse::<Profile>().unwrap_err();
    assert_eq!(pasted.help(), Some("the line holds U+00A0; use a plain space"));
    assert!("".parse::<Profile>().unwrap_err().to_string().contains("`version` is missing"));
    assert_eq!(Profile::load("ipu-mk3").unwrap_err().help(), Some("did you mean `ipu-mk2`?"));
}

#[test]
fn sizes_parse() {
    for (text, bytes) in [("0", 0), ("64MiB", 64 << 20), ("1.5 gb", 1_500_000_000), ("0.001KiB", 1)] {
        assert_eq!(parse_size(text).unwrap(), bytes, "{text}");
    }
    for text in ["", "MiB", "-1", "1e3", "64M", "1.2.3", "99999999999TiB"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}
