//! No URL panics or leaks its password, and every spelling of one is the same remote.

#![no_main]

use countersign::statement::Remote;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = Remote::from_url(text);
    let said =
        Remote::from_url(&format!("https://me:\u{1f511}@{text}")).map_or_else(|cause| cause, |it| it.to_string());
    assert!(text.contains('\u{1f511}') || !said.contains('\u{1f511}'), "{said}");

    let https = Remote::from_url(&format!("https://Git.Example.com/{text}")).ok();
    for start in ["ssh://git@git.example.com:2222/", "git@git.example.com:", "git.example.com/"] {
        assert_eq!(Remote::from_url(&format!("{start}{text}")).ok(), https, "{start}");
    }
});
