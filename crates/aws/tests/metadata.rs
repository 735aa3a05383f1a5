//! The client of the metadata service, at a moment that a test of the binary would have to wait half an hour for.

use std::{
    future::pending,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};
use vacate_aws::Metadata;

/// Once `expired`, it rejects the token and gives no other, as beyond the hop limit. It always answers without one.
async fn answer(mut stream: TcpStream, expired: bool) {
    let (mut head, mut reader) = (String::new(), BufReader::new(&mut stream));
    while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head).await.unwrap() > 0 {}
    let status = match () {
        () if expired && head.starts_with("PUT") => pending().await,
        () if expired && head.contains("x-aws-ec2-metadata-token:") => 401,
        () => 200,
    };
    let response = format!("HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: 2\r\n\r\nok");
    stream.write_all(response.as_bytes()).await.unwrap();
}

#[tokio::test]
async fn a_token_that_is_rejected_during_a_renewal_that_fails_is_given_up() {
    let (listener, expired) =
        (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap(), Arc::new(AtomicBool::new(false)));
    let metadata = Metadata::new(&format!("http://{}", listener.local_addr().unwrap()), 3).unwrap();
    let is_expired = Arc::clone(&expired);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream, is_expired.load(Ordering::SeqCst)));
        }
    });

    // Each `keep_token` begins with a renewal.
    for _ in 0..2 {
        tokio::select! {
            () = metadata.keep_token(|_| {}) => unreachable!(),
            body = timeout(Duration::from_secs(20), metadata.get("item")) => assert_eq!(body, Ok(Ok(Some("ok".into())))),
        }
        expired.store(true, Ordering::SeqCst);
    }
}
