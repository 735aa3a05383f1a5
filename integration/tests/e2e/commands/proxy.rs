//! Reaching the API server through a kubeconfig's `proxy-url`.

use std::{fs, net::Ipv4Addr};

use anyhow::{Context, ensure};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;
use vacate_sandbox::{Result, Sandbox};

use super::{conclusion, on_laptop};

/// Answers a SOCKS5 client that asks for loopback, and connects it to `port`, whichever one it names.
async fn relay(mut client: TcpStream, port: u16) -> Result<()> {
    ensure!(client.read_u8().await? == 5, "not SOCKS5");
    let mut methods = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut methods).await?;
    client.write_all(&[5, 0]).await?;
    let mut request = [0; 10];
    client.read_exact(&mut request).await?;
    ensure!(request[..8] == [5, 1, 0, 1, 127, 0, 0, 1], "not a CONNECT to loopback");
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

#[tokio::test]
async fn a_command_reaches_the_api_server_through_a_socks5_proxy() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_policies().await?;
    sandbox.apply_policy("fleet", serde_json::json!({"groups": {}})).await?;
    let mut kubeconfig: Value = serde_json::from_str(&fs::read_to_string(sandbox.kubeconfig())?)?;
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    let port = cluster["server"].as_str().and_then(|url| url.rsplit(':').next()).context("no server")?.parse()?;

    // The server's address is the proxy's own, which speaks no TLS, so only a relayed connection can succeed.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    cluster["server"] = format!("https://{}", listener.local_addr()?).into();
    cluster["proxy-url"] = format!("socks5://{}", listener.local_addr()?).into();
    let _proxy = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut relays = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            relays.spawn(relay(client, port));
        }
    }));

    let kubeconfig = sandbox.write_file("kubeconfig", kubeconfig.to_string())?;
    let output = on_laptop(&sandbox, &["status", "-o", "json"]).env("KUBECONFIG", kubeconfig).run().await?;
    assert_eq!(conclusion(&output, 0)?["policies"][0]["name"], "fleet");
    Ok(())
}
