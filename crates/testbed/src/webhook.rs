//! A plain HTTP server on loopback, which keeps what it is sent and answers as it is told.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Received {
    /// The request line and the headers.
    pub head: String,
    /// Null unless it is JSON.
    pub body: Value,
    pub at: Instant,
    /// What it was answered with.
    pub status: u16,
}

#[derive(Default)]
struct State {
    received: Vec<Received>,
    answers: VecDeque<(u16, String, String)>,
    page: String,
}

pub struct Webhook {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Webhook {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        let webhook = Self { port: listener.local_addr().expect("it is bound").port(), state: Arc::default() };
        let state = Arc::clone(&webhook.state);
        // A client that hangs up is its own test's concern.
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = answer(stream, &state)));
        webhook
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Queues an answer for one request. With none queued, it answers 200. Each of `headers` ends in `\r\n`.
    pub fn answer_once(&self, status: u16, headers: &str, body: &str) {
        self.state.lock().expect("no panic holds it").answers.push_back((status, headers.into(), body.into()));
    }

    /// What it answers with when nothing is queued.
    pub fn serve(&self, page: String) {
        self.state.lock().expect("no panic holds it").page = page;
    }

    pub fn received(&self) -> Vec<Received> {
        self.state.lock().expect("no panic holds it").received.clone()
    }

    /// The bodies that were answered with success.
    pub fn accepted(&self) -> Vec<Value> {
        self.received().into_iter().filter(|request| request.status < 300).map(|request| request.body).collect()
    }
}

/// The body that a plain HTTP server on loopback answers with.
pub fn get(port: u16, path: &str) -> io::Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut reply)?;
    Ok(reply.split_once("\r\n\r\n").map_or("", |(_, body)| body).into())
}

fn answer(stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(&stream), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;

    let mut state = state.lock().expect("no panic holds it");
    let (status, headers, text) =
        state.answers.pop_front().unwrap_or_else(|| (200, "content-type: text/plain\r\n".into(), state.page.clone()));
    let body = serde_json::from_slice(&body).unwrap_or_default();
    state.received.push(Received { head, body, at: Instant::now(), status });
    write!(&stream, "HTTP/1.1 {status} X\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n{text}", text.len())
}
