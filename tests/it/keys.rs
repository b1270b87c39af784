//! Each kind of key, made and used by real OpenSSH.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use countersign::statement::{KeyId, Proof, parse_public_key, verify};

use crate::harness::statements::{payload, signed_bytes};
use crate::harness::{MAIN, World, outside, security_key_provider};

/// bob approves with the key that he has, stock ssh-keygen accepts his receipt, and it lands. Returns his proof.
fn lands_with_bobs_key(world: &World) -> String {
    world.gate(&world.policy(MAIN));
    let id = world.propose("a", "1");
    let receipt = world.draft("bob", &["approve", &id, "--yes"]);
    std::fs::write(world.path("message"), signed_bytes(&payload(&receipt))).unwrap();
    std::fs::write(world.path("sig"), STANDARD.decode(receipt["signatures"][0]["sig"].as_str().unwrap()).unwrap())
        .unwrap();
    std::fs::write(world.path("signers"), format!("bob {}", world.public_key("bob"))).unwrap();
    assert!(
        world
            .sh("ssh-keygen -Y verify -f ../signers -I bob -n countersign -s ../sig < ../message")
            .ok()
            .starts_with("Good")
    );
    world.submit(&receipt).ok();
    world.push("HEAD:main").ok();
    world.entries("claim")[0]["approvals"][0]["proof"].as_str().unwrap().to_owned()
}

#[test]
fn ed25519_ecdsa_and_rsa_receipts_land_and_pass_stock_ssh_keygen() {
    for flags in [
        "-t ed25519",
        "-t ecdsa -b 256",
        "-t ecdsa -b 384",
        "-t ecdsa -b 521",
        "-t rsa -b 2048",
        "-t rsa -b 2048 -m PEM",
    ] {
        let world = World::ungated("");
        world.keygen("bob", flags);
        assert_eq!(lands_with_bobs_key(&world), "software", "{flags}");
    }
}

#[test]
fn a_touched_security_key_lands_and_an_untouched_one_needs_presence() {
    let Some(provider) = security_key_provider() else { return };
    for kind in ["ed25519-sk", "ecdsa-sk"] {
        let mut world = World::ungated("");
        world.env.push(("SSH_SK_PROVIDER".into(), provider.clone()));
        world.keygen("bob", &format!("-t {kind}"));
        world.keygen("carol", &format!("-t {kind} -O no-touch-required"));
        assert_eq!(lands_with_bobs_key(&world), "presence");
        let id = world.propose("b", "2");
        world.approve("carol", &id).refused("presence-required");
        world.push("HEAD:main").refused("no-receipt");
    }
}

#[test]
fn a_key_with_a_passphrase_signs_as_a_file_and_through_ssh_agent() {
    let mut world = World::ungated("");
    world.keygen("bob", "-t ed25519 -a 1 -N secret");
    world.sh("cp ../keys/bob.pub ../bob-in-agent.pub").ok();
    world.askpass("secret");
    lands_with_bobs_key(&world);

    let id = world.propose("b", "2");
    world.sh(&format!("ssh-agent sh -ec 'ssh-add -q ../keys/bob; SSH_ASKPASS=false countersign approve {id} --yes --key ../bob-in-agent.pub'")).ok();
    world.askpass("wrong");
    world.cs("bob", &["revoke", &id]).fails(3, "incorrect passphrase");
    world.promote(&id).ok();
}

#[test]
fn the_key_is_the_flag_then_the_variable_then_the_setting_and_never_the_commit_signing_key() {
    let world = World::new();
    world.commit("a", "1");
    world.sh("git config user.signingkey ../keys/alice && countersign request").fails(2, "no key to sign with");
    world.sh("git config countersign.key '~/keys/bob'; countersign request; export COUNTERSIGN_KEY=../keys/carol; countersign request; countersign request --key ../keys/dave").ok();
    let signers: Vec<_> = world.entries("request").iter().map(|entry| entry["by"]["name"].clone()).collect();
    assert_eq!(signers, ["bob", "carol", "dave"]);
    world.script("signer", "touch \"$HOME/used\"; exec ssh-keygen \"$@\"");
    world.sh("git config gpg.ssh.program \"$HOME/signer\" && countersign request -m other && test -e ../used").ok();
}

#[test]
fn our_verifier_agrees_with_opensshs_vectors() {
    let Some(folder) = outside("openssh-sshsig") else { return };
    let read = |name: &str| std::fs::read(folder.join(name)).unwrap();
    let vectors = [
        ("ed25519", Proof::Software),
        ("ecdsa", Proof::Software),
        ("rsa", Proof::Software),
        ("ed25519_sk", Proof::Presence),
        ("ecdsa_sk", Proof::Presence),
    ];
    for (name, proof) in vectors {
        let signature = read(&format!("{name}.sig"));
        let key = parse_public_key(&String::from_utf8(read(&format!("{name}.pub"))).unwrap()).unwrap();
        let signer =
            verify(&signature, "unittest", &read("signed-data")).unwrap_or_else(|cause| panic!("{name}: {cause}"));
        assert_eq!((signer.key, signer.proof), (KeyId::of(key.key_data()), proof), "{name}");
        assert!(verify(&signature, "unittest", b"other data").is_err(), "{name}");
        assert!(verify(&signature, "countersign", &read("signed-data")).is_err(), "{name}");
    }
    assert!(verify(&read("mldsa44-ed25519.sig"), "unittest", &read("signed-data")).is_err());
}

#[test]
fn an_envelope_may_be_in_the_url_safe_alphabet() {
    let world = World::new();
    world.commit("a", "1");
    let mut request = world.draft("helper", &["request", "-m", "????? >>>>>"]);
    let encoded = URL_SAFE_NO_PAD.encode(payload(&request));
    assert!(encoded.contains('-') && encoded.contains('_'));
    request["payload"] = encoded.into();
    world.submit(&request).ok();
    assert_eq!(world.cs("", &["verify", "--json"]).json()["entries"], 2);
}

#[test]
fn a_touch_cannot_be_added_to_a_signature() {
    let Some(world) = World::with_security_keys(MAIN) else { return };
    world.keygen("untouched", "-t ed25519-sk -O no-touch-required");
    let armoured = world.sh("echo x | ssh-keygen -q -Y sign -n n -f ../keys/untouched").ok();
    assert_eq!(verify(armoured.as_bytes(), "n", b"x\n").unwrap().proof, Proof::Software);
    let mut blob = STANDARD.decode(armoured.lines().filter(|line| !line.starts_with('-')).collect::<String>()).unwrap();
    let flags = blob.len() - 5;
    blob[flags] |= 1;
    let lines: Vec<String> =
        STANDARD.encode(blob).as_bytes().chunks(70).map(|line| String::from_utf8_lossy(line).into()).collect();
    let forged = format!("-----BEGIN SSH SIGNATURE-----\n{}\n-----END SSH SIGNATURE-----\n", lines.join("\n"));
    assert!(verify(forged.as_bytes(), "n", b"x\n").unwrap_err().contains("does not match"));
}
