//! Gate and clone each keep the policy in a packed form, and look people up in it without reading it all.

use countersign::policy::{PACKING, Policy};
use countersign::statement::Digest;
use ssh_key::PrivateKey;
use ssh_key::private::Ed25519Keypair;

use crate::harness::{MAIN, POLICY, World};

const CACHE: &str = ".git/countersign/origin/policy.cache";

fn key(seed: u8) -> String {
    PrivateKey::from(Ed25519Keypair::from_seed(&[seed; 32])).public_key().to_string()
}

#[test]
fn looking_a_word_up_finds_whom_reading_every_principal_does() {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..60 {
        let mut text = format!("version = 1\n{MAIN}\n");
        for n in 0..rng.u8(..40) {
            // People share emails and accounts, repeat them, and have names that are others' emails.
            let mut some = |form: &str| -> Vec<String> {
                (0..rng.usize(..4)).map(|_| form.replace('#', &rng.u8(..30).to_string())).collect()
            };
            let (emails, accounts, keys) = (some("p#@x"), some("git:p#"), Vec::from_iter((n % 3 > 0).then(|| key(n))));
            text += &format!("[principals.'p{n}@x']\nkind = 'human'\n");
            text += &format!("emails = {emails:?}\naccounts = {accounts:?}\nkeys = {keys:?}\n");
        }
        let parsed = Policy::parse(text.as_bytes()).unwrap();
        let words = parsed.principals.iter().flat_map(|each| each.aliases().chain([&*each.name]));
        for word in words.chain(["", "p", "p1@", "p1@xx", "~"]) {
            let policy = Policy::unpack(parsed.packed().clone()).unwrap();
            let mut found: Vec<_> = policy.principals.with(word).map(|each| &each.name).collect();
            found.dedup();
            let has =
                parsed.principals.iter().filter(|each| each.name == word || each.aliases().any(|own| own == word));
            assert_eq!(found, has.map(|each| &each.name).collect::<Vec<_>>(), "{word}");
        }
    }
}

#[test]
fn the_packed_form_changes_only_with_its_name() {
    let text = format!(
        "version = 1
         [principals.ann]\nkind = 'human'\nroles = ['admin']\nemails = ['a@x']\naccounts = ['git:a']\nsoftware_keys = ['{}']
         [principals.bot]\nkind = 'agent'\nsupervisor = 'ann'\nkeys = ['{}']
         [principals.ci]\nkind = 'service'
         [[rules]]\nrefs = ['refs/heads/*']\nrepositories = ['x/*']\npaths = ['a/**']\nrequesters = ['agent']
         min_changed_lines = 5\napprovals = 2\nrole = 'admin'\nproof = 'verified'\nexpires = '2h'\nland = 'squash'
         reviewed_on = ['refs/heads/a']\nsupervisor_may_approve = true\nallow = ['rewrite', 'delete']
         [[rules]]\nrefs = ['refs/tags/*']\nproof = 'presence'\nland = 'fast-forward'
         [[rules]]\nrefs = ['refs/heads/b']",
        key(1),
        key(2)
    );
    let packed = Digest::of(Policy::parse(text.as_bytes()).unwrap().packed());
    assert_eq!((PACKING, packed.short()), ("policy-4", "8dd09e7b"), "gates hold the old form under the old name");
}

#[test]
fn a_clone_follows_a_new_policy_and_mends_a_damaged_copy() {
    let world = World::new();
    let waiting = world.propose("a", "1");
    let can_approve = || world.show(&waiting)["needs"][0]["can_approve"].to_string();
    assert!(!can_approve().contains("mallory"));
    world.start_over();
    world.land(&world.propose(POLICY, &(world.policy(MAIN) + &world.human("mallory", ""))));
    assert!(can_approve().contains("mallory"));

    let whole = world.sh(&format!("sha256sum {CACHE}")).ok();
    for harm in ["LC_ALL=C sed -i s/mallory/mallorx/", "truncate -s -40", "truncate -s 0", "rm"] {
        world.sh(&format!("{harm} {CACHE}")).ok();
        assert!(can_approve().contains("mallory"), "{harm}");
        assert_eq!(world.sh(&format!("sha256sum {CACHE}")).ok(), whole, "{harm}");
    }
    world.sh(&format!("rm {CACHE} && mkdir {CACHE}")).ok();
    assert!(can_approve().contains("mallory"));
}
