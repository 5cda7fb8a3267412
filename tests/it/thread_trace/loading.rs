//! Where the decoder is looked for, and what is said when it is not there.

use tracing_roctx::thread_trace::Decoder;

use crate::support::{Child, in_child};
use crate::thread_trace::fixtures::*;

const VARIABLE: &str = "ROCPROF_ATT_LIBRARY_PATH";
const WHERE_TO_GET_IT: &str = "https://github.com/ROCm/rocprof-trace-decoder";

/// A ROCm install with only a versioned name.
fn install() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let library = std::fs::read(standin_file(LIBRARY, &[])).unwrap();
    write(root.path(), &format!("lib/{LIBRARY}.0.2"), library);
    root
}

#[test]
fn the_variable_comes_before_the_install() {
    let (rocm, named) = (install(), standin_file(&format!("{LIBRARY}.0.3.1"), &[]));
    let folder = named.parent().unwrap().display();
    for (case, value, ending) in [
        ("folder", folder.to_string(), ".0.3.1"),
        ("list", format!("/no/such/folder::{folder}"), ".0.3.1"),
        ("file", named.display().to_string(), ".0.3.1"),
        ("nothing there", "/no/such/folder".into(), ".0.2"),
        ("blank", String::new(), ".0.2"),
    ] {
        Child::case(case).env(VARIABLE, value).env("ROCM_PATH", rocm.path()).run(|| {
            let decoder = Decoder::load().unwrap();
            assert!(decoder.library().ends_with(format!("{LIBRARY}{ending}")), "{decoder:?}");
            assert_eq!(decoder.summarize(&trace(SCRIPT), &table()).unwrap().kernels[0].waves, 3);
        });
    }
}

#[test]
fn a_missing_decoder_says_where_to_get_it() {
    let error = Decoder::load_from("/no/such/folder").unwrap_err();
    assert!(error.is_unavailable());
    assert_says(error, &["/no/such/folder", WHERE_TO_GET_IT, "ROCm 7.13"]);
    Child::new().env(VARIABLE, "/no/such/folder").run(|| match Decoder::load() {
        Err(error) => assert_says(error, &["/no/such/folder has no decoder", WHERE_TO_GET_IT]),
        Ok(installed) => assert!(installed.library().exists()),
    });
}

#[test]
fn a_named_library_that_is_broken_is_not_passed_over() {
    let (rocm, folder) = (install(), tempfile::tempdir().unwrap());
    let renamed = "-Drocprof_trace_decoder_parse_data=other";
    let wrong = std::fs::read(standin_file(LIBRARY, &[renamed])).unwrap();
    for (content, words) in [(&wrong[..], "has no symbol"), (&wrong[..2000], "cut short")] {
        if !in_child() {
            write(folder.path(), LIBRARY, content);
        }
        Child::case(words).env(VARIABLE, folder.path()).env("ROCM_PATH", rocm.path()).run(|| {
            assert_says(Decoder::load().unwrap_err(), &[LIBRARY, words, WHERE_TO_GET_IT]);
        });
    }
}

#[test]
fn switched_off_nothing_is_loaded() {
    let library = standin_file(LIBRARY, &[]);
    Child::new().env("TRACING_ROCTX", "off").env(VARIABLE, library).run(|| {
        assert_eq!(Decoder::load().unwrap_err().to_string(), "TRACING_ROCTX is off");
    });
}
