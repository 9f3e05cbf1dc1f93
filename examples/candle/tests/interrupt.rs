//! The program `serve` ends well on Ctrl-C.

#[path = "candle/tiny.rs"]
mod tiny;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use anyhow::Result;

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
    }
}

#[test]
fn ctrl_c_drains_and_reports() -> Result<()> {
    let model = tiny::model()?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_serve"));
    command.args(["--port", "0", "--model"]).arg(model.path()).stdout(Stdio::piped());
    let mut server = Killed(command.spawn()?);
    let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let address = lines.next().unwrap().replace("Listening on http://", "");

    // The server asks for the body once the request has reached its handler.
    let (body, mut connection) = (r#"{"texts":["a b"]}"#, TcpStream::connect(address)?);
    let head = "POST /embed HTTP/1.1\r\nhost: test\r\ncontent-type: application/json\r\nexpect: 100-continue";
    write!(connection, "{head}\r\ncontent-length: {}\r\n\r\n", body.len())?;
    connection.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()])?;

    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", server.0.id())]).status()?.success());
    assert!(lines.next().unwrap().starts_with("Draining"));
    connection.write_all(body.as_bytes())?;
    let answer = std::io::read_to_string(connection)?;
    assert!(answer.starts_with("HTTP/1.1 200") && answer.contains("embeddings"), "{answer}");
    assert!(lines.next().unwrap().starts_with("Ran on"));
    assert!(server.0.wait()?.success());
    Ok(())
}
