//! Drives headless Chromium over WebDriver. `SCREENSHOTS=<folder>` keeps a picture of each page that a test names.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use base64::Engine;
use serde_json::{Value, json};

use crate::harness::listener::exchange;
use crate::harness::{eventually, skip};

pub struct Chromium {
    driver: Child,
    session: String,
    authenticator: String,
    pub clicks: usize,
}

impl Chromium {
    pub fn start() -> Option<Self> {
        let Ok(mut driver) =
            Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
        else {
            skip("chromedriver is absent: install Debian's chromium and chromium-driver");
            return None;
        };
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map_while(Result::ok);
        let port = lines
            .find_map(|line| Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned()))
            .unwrap();
        std::thread::spawn(move || lines.count());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
        ];
        args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1");
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut browser = Self {
            driver,
            session: format!("http://127.0.0.1:{port}/session"),
            authenticator: String::new(),
            clicks: 0,
        };
        let wanted = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let started = browser.call("POST", "", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        let device = json!({"protocol": "ctap2", "transport": "internal", "hasResidentKey": true, "hasUserVerification": true, "isUserVerified": true});
        browser.authenticator = browser.call("POST", "/webauthn/authenticator", device).as_str().unwrap().to_owned();
        browser.resize(1280, 900);
        Some(browser)
    }

    pub fn open(&self, url: &str) {
        self.call("POST", "/url", json!({"url": url}));
    }

    /// Clicks the button, link or summary with these words, or else what this CSS selects.
    pub fn click(&mut self, what: &str) {
        self.call("POST", &format!("/element/{}/click", self.element(what)), json!({}));
        self.clicks += 1;
    }

    pub fn fill(&self, field: &str, text: &str) {
        let element = self.element(&format!("[name={field}]"));
        self.call("POST", &format!("/element/{element}/clear"), json!({}));
        self.call("POST", &format!("/element/{element}/value"), json!({"text": text}));
    }

    pub fn value(&self, field: &str) -> String {
        self.script(&format!("return document.querySelector('[name={field}]').value")).as_str().unwrap().to_owned()
    }

    /// Waits until the page shows these words, and returns all that it shows.
    #[track_caller]
    pub fn shows(&self, words: &str) -> String {
        let started = std::time::Instant::now();
        eventually(|| {
            let text = self.script("return document.readyState == 'complete' ? document.body.innerText : ''");
            let text = text.as_str().unwrap_or_default();
            assert!(started.elapsed().as_secs() < 40, "the page never showed `{words}`:\n{text}");
            text.contains(words).then(|| text.to_owned())
        })
    }

    pub fn script(&self, script: &str) -> Value {
        self.attempt("POST", "/execute/sync", json!({"script": script, "args": []})).unwrap_or_default()
    }

    /// How many times the authenticator was used.
    pub fn gestures(&self) -> u64 {
        let credentials =
            self.call("GET", &format!("/webauthn/authenticator/{}/credentials", self.authenticator), Value::Null);
        credentials.as_array().unwrap().iter().map(|credential| credential["signCount"].as_u64().unwrap()).sum()
    }

    /// Checks that the page fits a phone, and that nothing so far has broken the content policy or thrown.
    pub fn inspect(&self, name: &str) {
        for (width, height, scheme) in [(390, 844, "dark"), (1280, 900, "light")] {
            self.resize(width, height);
            self.devtools(
                "Emulation.setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
            );
            assert_eq!(
                self.script("return document.documentElement.scrollWidth <= innerWidth"),
                true,
                "{name} is wider than {width}"
            );
            if let Some(folder) = std::env::var_os("SCREENSHOTS") {
                let png = base64::engine::general_purpose::STANDARD
                    .decode(self.call("GET", "/screenshot", Value::Null).as_str().unwrap());
                std::fs::write(std::path::Path::new(&folder).join(format!("{name}-{width}.png")), png.unwrap())
                    .unwrap();
            }
        }
        let log = self.call("POST", "/se/log", json!({"type": "browser"}));
        assert!(log.as_array().unwrap().iter().all(|line| line["source"] == "network"), "{log}");
    }

    fn resize(&self, width: u32, height: u32) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
        );
    }

    fn devtools(&self, command: &str, params: Value) {
        self.call("POST", "/goog/cdp/execute", json!({"cmd": command, "params": params}));
    }

    fn element(&self, what: &str) -> String {
        let by_words = format!("//*[self::button or self::a or self::summary][normalize-space() = '{what}']");
        let query = if what.starts_with(char::is_uppercase) {
            json!({"using": "xpath", "value": by_words})
        } else {
            json!({"using": "css selector", "value": what})
        };
        // The page that has it may still be loading.
        let found = crate::harness::listener::eventually(what, || self.attempt("POST", "/element", query.clone()).ok());
        found.as_object().unwrap().values().next().unwrap().as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.attempt(method, path, body).unwrap_or_else(|said| panic!("{method} {path}: {said}"))
    }

    fn attempt(&self, method: &str, path: &str, body: Value) -> Result<Value, String> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        match exchange(method, &format!("{}{path}", self.session), &[], body.as_bytes()) {
            Some((200, reply)) => Ok(serde_json::from_str::<Value>(&reply).unwrap()["value"].take()),
            other => Err(format!("{other:.400?}")),
        }
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        let _ = self.attempt("DELETE", "", Value::Null);
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
