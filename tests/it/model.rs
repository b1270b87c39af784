//! Random sequences of everything that can happen, played on the real gate and on a naive model of the laws.
//!
//! `MODEL_STEPS` and `MODEL_SEED` choose a longer or another run.

mod naive;
mod real;

use std::collections::BTreeMap;

use fastrand::Rng;

use naive::{CAST, Kind, Model, Rules};
use real::Real;

/// Each episode starts from a new repository.
const EPISODE: u64 = 250;

#[test]
fn the_gate_and_a_naive_model_agree_on_the_twelve_laws_after_every_step() {
    let setting = |name: &str, default: u64| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (steps, seed) = (setting("MODEL_STEPS", 2000), setting("MODEL_SEED", 0));
    let mut seen: BTreeMap<(&str, bool), u64> = BTreeMap::new();
    for episode in seed..seed + steps.div_ceil(EPISODE) {
        let mut rng = Rng::with_seed(episode);
        let rules = Rules::random(&mut rng);
        let (mut model, mut real) = (Model::new(rules), Real::new(rules));
        for step in 0..EPISODE {
            let (what, expected, found) = play(&mut rng, &mut model, &mut real);
            let at = format!("MODEL_SEED={episode}, step {step}, {what}");
            assert_eq!(expected, found.is_ok(), "{at}: {found:?}");
            real.check(&model, &at);
            *seen.entry((what, expected)).or_default() += 1;
        }
        real.audit(episode);
    }
    println!("{steps} steps; (step, allowed): {seen:?}");
    for what in ["request", "approve", "object", "land"] {
        assert!(seen.contains_key(&(what, true)) && seen.contains_key(&(what, false)), "{what} went one way only");
    }
}

/// Returns the kind of step, whether the model allows it, and what the gate said.
fn play(rng: &mut Rng, model: &mut Model, real: &mut Real) -> (&'static str, bool, Result<(), String>) {
    let who = if rng.u8(..3) > 0 { rng.usize(..4) } else { rng.usize(..CAST.len()) };
    let open: Vec<usize> = (0..model.requests.len()).filter(|request| model.requests[*request].end.is_none()).collect();
    let any = (!model.requests.is_empty()).then(|| rng.usize(..model.requests.len()));
    let picked = if rng.u8(..10) == 0 { any } else { rng.choice(&open).copied() };
    let front = model.queue.first().map(|slot| slot.request);

    match (rng.u16(..1000), picked) {
        (0..500, _) if model.frozen => ("adopt", model.adopt(who), real.adopt(who)),
        (0..12, _) => {
            let (author, and_back) = (rng.usize(2..4), rng.bool());
            model.bypass((!and_back).then_some(author));
            ("move behind the hook", true, real.bypass(author, and_back))
        }
        (12..15, _) => {
            let owner = rng.usize(..CAST.len());
            ("revoke key", model.revoke_key(who, owner), real.revoke_key(who, owner))
        }
        (15..80, _) => {
            let minutes = if rng.u8(..25) == 0 { 4 * 24 * 60 } else { rng.i64(1..90) };
            model.pass(minutes);
            ("expire", true, real.pass(minutes))
        }
        (80..110, _) if !open.iter().any(|request| model.requests[*request].rules.is_some()) => {
            let (rules, requester) = (Rules::random(rng), rng.usize(..CAST.len()));
            let change = real.new_change();
            (
                "change policy",
                model.request(requester, who, change, Some(rules)),
                real.request(requester, who, change, Some(rules)),
            )
        }
        (110..170, Some(request)) => {
            let kind = [Kind::Deny, Kind::RequestChanges, Kind::Defer][rng.usize(..3)];
            ("object", model.object(who, request, kind), real.object(who, request, kind))
        }
        (170..200, _) if !model.objections.is_empty() => {
            let index = rng.usize(..model.objections.len());
            let (number, request) = (model.objections[index].number, model.objections[index].request);
            ("lift", model.lift(who, index), real.lift(who, request, number))
        }
        (200..240, Some(request)) => ("revoke", model.revoke(who, request), real.revoke(who, request)),
        (240..260, Some(request)) => ("withdraw", model.withdraw(who, request), real.withdraw(who, request)),
        (260..320, _) if !model.receipts.is_empty() => {
            let receipt = model.receipts.len() - 1 - rng.usize(..model.receipts.len().min(6));
            match rng.u8(..4) {
                0 => ("damage", false, real.submit_damaged(receipt, rng)),
                _ => ("replay", model.submit(receipt), real.submit(receipt)),
            }
        }
        (320..660, Some(request)) if model.requests[request].end.is_none() => {
            let request = front.filter(|_| rng.u8(..3) == 0).unwrap_or(request);
            let (next, minutes) = (rng.u8(..8) == 0, [30, 600][rng.usize(..2)]);
            let receipt = model.sign(who, request, next, minutes);
            real.sign(who, request, next, minutes);
            match rng.u8(..8) {
                0 => ("sign and hold", true, Ok(())),
                _ => ("approve", model.submit(receipt), real.submit(receipt)),
            }
        }
        (660..850, Some(request)) => {
            let request = front.filter(|_| rng.u8(..4) > 0).unwrap_or(request);
            ("land", model.land(request), real.land(request))
        }
        _ => {
            let again = any
                .map(|request| &model.requests[request])
                .filter(|earlier| rng.u8(..4) == 0 && earlier.rules.is_none() && !model.has_landed(earlier.change));
            let (change, requester) =
                (again.map_or_else(|| real.new_change(), |earlier| earlier.change), rng.usize(..CAST.len()));
            ("request", model.request(requester, who, change, None), real.request(requester, who, change, None))
        }
    }
}
