//! A hook's input is refused in words that are safe to print, or read as exactly what it says.

#![no_main]

use countersign::text::hides;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match countersign::hook::read_updates(input, "") {
        Ok(updates) => {
            let lines: Vec<_> = updates.iter().map(|each| format!("{} {} {}", each.old, each.new, each.name)).collect();
            assert_eq!(lines.join("\n").as_bytes(), input.strip_suffix(b"\n").unwrap_or(input));
        }
        Err(refusal) => {
            let said = refusal.to_string();
            assert!(said.lines().count() == 2 && !said.replace('\n', "").contains(hides), "{said:?}");
        }
    }
});
