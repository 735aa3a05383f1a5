//! A TCP proxy that breaks the controller's path to the API server, and nobody else's.

use std::{io, net::Ipv4Addr, time::Duration};

use anyhow::Result;
use tokio::{
    io::{copy, copy_bidirectional, sink},
    net::{TcpListener, TcpStream},
    runtime::Handle,
    sync::watch,
    time::sleep,
};

use crate::{
    Journal,
    process::{free_port, retry_lost_port},
};

/// The controller's path to the API server.
pub struct Proxy {
    pub(crate) port: u16,
    state: watch::Sender<State>,
    journal: Journal,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Outage,
    Hang,
}

#[derive(Clone, Copy)]
struct State {
    /// Kept after recovery, so that a connection learns its fate however brief the fault was.
    latest: Fault,
    active: bool,
}

impl State {
    fn is(self, fault: Fault) -> bool {
        self.active && self.latest == fault
    }
}

impl Proxy {
    pub(crate) async fn start(runtime: &Handle, upstream: u16, journal: Journal) -> Result<Self> {
        let bind = || async { Ok(runtime.spawn(TcpListener::bind((Ipv4Addr::LOCALHOST, free_port()?))).await??) };
        let listener = retry_lost_port(bind).await?;
        let port = listener.local_addr()?.port();
        let (state, states) = watch::channel(State { latest: Fault::Outage, active: false });
        runtime.spawn(serve(listener, port, upstream, states));
        Ok(Self { port, state, journal })
    }

    /// Resets open connections and refuses new ones.
    pub fn outage(&self) {
        self.journal.note("the API server is cut off");
        self.state.send_replace(State { latest: Fault::Outage, active: true });
    }

    /// Swallows whatever is sent on open and new connections. They stay that way after [`Proxy::recover`].
    pub fn hang(&self) {
        self.journal.note("connections to the API server hang");
        self.state.send_replace(State { latest: Fault::Hang, active: true });
    }

    /// Lets new connections through again.
    pub fn recover(&self) {
        if self.state.send_if_modified(|state| std::mem::take(&mut state.active)) {
            self.journal.note("the API server is reachable again");
        }
    }
}

async fn serve(mut listener: TcpListener, port: u16, upstream: u16, mut states: watch::Receiver<State>) {
    let template = states.clone();
    loop {
        loop {
            tokio::select! {
                biased;
                _ = states.wait_for(|state| state.is(Fault::Outage)) => break,
                accepted = listener.accept() => if let Ok((client, _)) = accepted {
                    tokio::spawn(relay(client, upstream, template.clone()));
                },
            }
        }
        drop(listener);
        if states.wait_for(|state| !state.is(Fault::Outage)).await.is_err() {
            return;
        }
        listener = loop {
            match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
                Ok(listener) => break listener,
                Err(_) => sleep(Duration::from_millis(20)).await,
            }
        };
    }
}

async fn relay(mut client: TcpStream, upstream: u16, mut states: watch::Receiver<State>) -> io::Result<()> {
    if !states.borrow_and_update().active {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        tokio::select! {
            biased;
            _ = states.changed() => {}
            closed = copy_bidirectional(&mut client, &mut server) => return closed.map(drop),
        }
    }
    let fault = states.borrow().latest;
    match fault {
        Fault::Outage => client.set_zero_linger(),
        Fault::Hang => copy(&mut client, &mut sink()).await.map(drop),
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        time::timeout,
    };

    use super::*;
    use crate::wait::{PATIENCE, until};

    async fn proxy_to_echo() -> Result<Proxy> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut reader, mut writer) = stream.into_split();
                tokio::spawn(async move { copy(&mut reader, &mut writer).await });
            }
        });
        Proxy::start(&Handle::current(), port, Journal::new()).await
    }

    async fn ping(stream: &mut TcpStream) -> io::Result<()> {
        stream.write_u8(1).await?;
        stream.read_u8().await.map(drop)
    }

    async fn connect(proxy: &Proxy) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, proxy.port)).await?;
        ping(&mut stream).await?;
        Ok(stream)
    }

    #[tokio::test]
    async fn an_outage_resets_and_refuses_until_recovery() -> Result<()> {
        let proxy = proxy_to_echo().await?;
        let mut old = connect(&proxy).await?;

        proxy.outage();
        assert_eq!(ping(&mut old).await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
        assert_eq!(connect(&proxy).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);

        proxy.recover();
        until("it connects", PATIENCE, || async { Ok(connect(&proxy).await.is_ok()) }).await
    }

    #[tokio::test]
    async fn a_hung_connection_stays_hung_after_recovery() -> Result<()> {
        let proxy = proxy_to_echo().await?;
        let mut old = connect(&proxy).await?;

        proxy.hang();
        proxy.recover();

        connect(&proxy).await?;
        assert!(timeout(Duration::from_millis(200), ping(&mut old)).await.is_err());
        Ok(())
    }
}
