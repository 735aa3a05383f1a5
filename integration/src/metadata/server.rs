//! HTTP by hand, as a library would not send the broken replies. Like the real service, it keeps no connection.

use std::{collections::BTreeMap, io, sync::Arc};

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy, sink},
    net::{TcpListener, TcpStream},
};

use super::{faults::Fault, service::Service};

pub(super) async fn serve(listener: TcpListener, service: Arc<Mutex<Service>>) -> io::Result<()> {
    loop {
        tokio::spawn(converse(listener.accept().await?.0, service.clone()));
    }
}

async fn converse(mut stream: TcpStream, service: Arc<Mutex<Service>>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut lines = BufReader::new(&mut stream).lines();
    let first = lines.next_line().await?.unwrap_or_default();
    let [method, path, _version] = first.split(' ').collect::<Vec<_>>()[..] else { return Ok(()) };
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = lines.next_line().await?.unwrap_or_default().split_once(':') {
        headers.insert(name.to_lowercase(), value.trim().to_owned());
    }

    let reply = service.lock().answer(method, path, &headers);
    match reply {
        // JSON comes as plain text too.
        Ok(body) => stream.write_all(&whole(200, "text/plain", body.as_bytes())).await,
        Err(Fault::Status(status)) => stream.write_all(&whole(status, "text/html", page(status).as_bytes())).await,
        Err(Fault::Garbage) => stream.write_all(&whole(200, "text/plain", b"\xff\xfe\0{\"time\r\n\x1b[2J")).await,
        Err(Fault::Huge) => {
            stream.write_all(format!("{}\r\n", head(200, "text/plain")).as_bytes()).await?;
            let kibibytes_64 = vec![b'['; 1 << 16];
            for _ in 0..4096 {
                stream.write_all(&kibibytes_64).await?;
            }
            Ok(())
        }
        Err(Fault::Stall) => {
            stream.write_all(format!("{}Content-Length: 64\r\n\r\n", head(200, "text/plain")).as_bytes()).await?;
            copy(&mut stream, &mut sink()).await.map(drop)
        }
        Err(Fault::Hang) => copy(&mut stream, &mut sink()).await.map(drop),
        Err(Fault::Reset) => Ok(()),
    }
}

fn whole(status: u16, content_type: &str, body: &[u8]) -> Vec<u8> {
    [format!("{}Content-Length: {}\r\n\r\n", head(status, content_type), body.len()).as_bytes(), body].concat()
}

fn head(status: u16, content_type: &str) -> String {
    let reason = reason(status);
    format!("HTTP/1.1 {status} {reason}\r\nContent-Type: {content_type}\r\nServer: EC2ws\r\nConnection: close\r\n")
}

fn page(status: u16) -> String {
    let title = format!("{status} - {}", reason(status));
    format!(
        "<?xml version=\"1.0\" encoding=\"iso-8859-1\"?>\n<html xmlns=\"http://www.w3.org/1999/xhtml\">\n \
         <head>\n  <title>{title}</title>\n </head>\n <body>\n  <h1>{title}</h1>\n </body>\n</html>\n"
    )
}

fn reason(status: u16) -> &'static str {
    StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or("Unknown")
}
