//! TLS, passwords, and URLs that are wrong.

use countersign::ledger::database::Value;

use super::{init, ungated};
use crate::harness::postgres::{Cluster, connect};
use crate::harness::skip;

const CERTIFICATES: &str = "
    make() { name=$1; shift; openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=$name \
        -keyout $name.key -out $name.pem \"$@\"; }
    make ours; make theirs; make lone -addext subjectAltName=DNS:db.test
    make issued -CA ours.pem -CAkey ours.key -addext subjectAltName=DNS:db.test -addext basicConstraints=CA:FALSE";

#[test]
fn a_server_beyond_this_machine_must_prove_its_name() {
    let Some(world) = ungated() else { return };
    let cluster = Cluster::new();
    if cluster.sh(CERTIFICATES).status != 0 {
        return skip("openssl 3 is absent");
    }
    cluster.create("gate");
    let (password, port, folder) = (&cluster.password, cluster.port, cluster.folder.display());
    // The name is only checked, and never looked up.
    let url = |host: &str, options: &str| {
        let options = options.replace("root=", &format!("sslrootcert={folder}/"));
        format!("postgres://gate:{password}@{host}:{port}/gate?hostaddr=127.0.0.1&{options}")
    };
    let expect = |cases: &[(&str, &str, &str)]| {
        for (host, options, outcome) in cases {
            let is_encrypted = "SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
            let found = match connect(&url(host, options)).and_then(|database| database.query(is_encrypted, &[])) {
                Ok(rows) => if rows == [[Value::from("true")]] { "encrypted" } else { "plain" }.to_owned(),
                Err(cause) => cause.to_string(),
            };
            assert!(found.contains(outcome), "{host} with `{options}`: {found}");
        }
    };
    let present = |name: &str| {
        cluster.crash();
        let settings = format!("ssl=on \"ssl_cert_file='../{name}.pem'\" \"ssl_key_file='../{name}.key'\"");
        cluster.sh(&format!("printf '%s\\n' {settings} >> data/postgresql.conf")).ok();
        cluster.start();
    };

    expect(&[
        ("localhost", "", "plain"),
        ("db.test", "root=ours.pem", "does not support TLS"),
        ("localhost", "sslmode=require", "does not support TLS"),
        ("db.test", "sslmode=disable", "plain"),
    ]);
    present("issued");
    expect(&[
        ("db.test", "root=ours.pem", "encrypted"),
        ("db.test", "root=ours.pem&channel_binding=require", "encrypted"),
        ("db.test", "", "certificate"),
        ("db.test", "sslrootcert=system", "certificate"),
        ("db.test", "root=theirs.pem", "UnknownIssuer"),
        ("db.test", "root=absent.pem", "absent.pem"),
        ("db.test", "root=password", "no certificate to trust"),
        ("other.test", "root=ours.pem", "not valid for name"),
        ("other.test", "root=ours.pem&sslmode=verify-ca", "encrypted"),
        ("other.test", "root=theirs.pem&sslmode=verify-ca", "UnknownIssuer"),
        ("other.test", "sslmode=verify-ca", "name yours in sslrootcert"),
        ("other.test", "sslmode=require", "encrypted"),
        ("other.test", "sslmode=require&root=theirs.pem", "UnknownIssuer"),
        ("localhost", "", "encrypted"),
        ("localhost", "root=ours.pem", "not valid for name"),
    ]);
    init(&world, "shop", &["--gate", &url("db.test", "root=ours.pem")]).ok();
    let id = world.propose("a", "1");
    world.approve("bob", &id).ok();

    present("lone");
    expect(&[("db.test", "root=lone.pem", "encrypted"), ("other.test", "root=lone.pem", "not valid for name")]);
    assert!(world.push("HEAD:main").refused("unavailable").contains("certificate"));
    present("issued");
    world.push("HEAD:main").ok();
}

#[test]
fn the_password_is_in_one_private_file_and_nowhere_else() {
    let Some(mut world) = ungated() else { return };
    let (url, password) = (world.database_url().to_owned(), &Cluster::shared().password);
    let mut said = vec![
        init(&world, "shop", &["--gate", &url.replace(password, &format!("{password}x"))])
            .fails(3, "password authentication failed"),
    ];
    world.env.push(("PGPASSWORD".into(), password.clone()));
    said.push(init(&world, "shop", &["--gate", &url.replace(&format!(":{password}"), ""), "--json"]).ok());
    world.env.clear();
    world.land(&world.propose("a", "1"));
    let doctor = || world.cs("", &["doctor", "--gate", &url, "--json"]);
    said.push(doctor().ok());
    said.push(world.cs("", &["notify", "--gate", &url, "--off"]).ok());
    said.push(world.cs("", &["move-gate", "--gate", &url, "--to", "../shop.git"]).fails(2, "--gate takes the folder"));
    assert!(!said.concat().contains(password), "{said:?}");

    let file = world.sh(&format!("grep -rl {password} ..")).ok();
    assert!(file.starts_with("../.local/state/countersign/") && file.ends_with("/ledger.url"), "{file}");
    assert_eq!(world.sh(&format!("stat -c %a {file} $(dirname {file})")).ok(), "600\n700");
    world.sh(&format!("chmod o+r {file}")).ok();
    doctor().fails(1, "open-permissions");
}

#[test]
fn a_socket_needs_no_tls() {
    let Some(world) = ungated() else { return };
    let cluster = Cluster::shared();
    let url = world.database_url().replace(&format!("127.0.0.1:{}", cluster.port), "");
    init(&world, "shop", &["--gate", &format!("{url}?host={}&port={}", cluster.folder.display(), cluster.port)]).ok();
    world.land(&world.propose("a", "1"));
}

#[test]
fn a_database_that_cannot_be_used_is_named_with_the_cause_and_nothing_is_made() {
    let Some(world) = ungated() else { return };
    let (url, cluster) = (world.database_url(), Cluster::shared());
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    cluster.sql("postgres", "CREATE DATABASE latin OWNER gate TEMPLATE template0 ENCODING 'LATIN1'");
    for (url, status, cause) in [
        ("mysql://localhost/gate".to_owned(), 2, "expected postgres://"),
        ("postgres://localhost".to_owned(), 2, "a host and a database"),
        (format!("{url}?sslmode=on"), 2, "sslmode is disable"),
        (format!("{url}?sslrootcert=ca.pem"), 2, "absolute path"),
        (format!("{url}?sslcrl=/crl.pem"), 2, "unknown option `sslcrl`"),
        (format!("{url}_absent"), 3, "does not exist"),
        (format!("{}/latin", url.rsplit_once('/').unwrap().0), 3, "createdb -E UTF8"),
        (format!("{url}?options=-c%20default_transaction_read_only%3Don"), 3, "does not allow writes"),
        (format!("postgres://{}/gate?connect_timeout=1", silent.local_addr().unwrap()), 3, "no answer in 1 s"),
    ] {
        init(&world, "shop", &["--gate", &url]).fails(status, cause);
    }
    world.cs("", &["serve", "--gate", url]).fails(3, "it is empty");
    assert!(!world.path(".local").exists() && !world.path("shop.git/hooks/pre-receive").exists());
}
