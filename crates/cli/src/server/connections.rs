//! Accepting connections, so that those which send no request cannot keep out those which do.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::http::Request;
use axum::serve::Listener;
use futures_util::{StreamExt, TryFutureExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use lru::LruCache;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::timeout;

/// How long a connection has for a request's headers, from its opening or its last response.
const HEADER_TIMEOUT: Duration = Duration::from_secs(20);
/// How long it has for a whole request when the server is full and another is at the door.
const CROWDED_TIMEOUT: Duration = Duration::from_millis(10);
const CROWDED_POLL: Duration = Duration::from_millis(2);
/// The most that macOS grants.
const WANTED_DESCRIPTORS: u64 = 10_240;
/// For the standard streams, the runtimes, the records and name look-ups.
const SPARE_DESCRIPTORS: usize = 32;

/// Connections that owe a request, the longest overdue first: since when, and how to close each.
type Line = LruCache<u64, (Instant, Arc<Notify>)>;

/// Those that have never sent a request stand apart from those that have, so that a crowd of one
/// kind sheds none of the other.
struct Silent(Mutex<[Line; 2]>);

/// One connection's place among the [`Silent`].
struct Standing {
    id: u64,
    silent: Arc<Silent>,
    shed: Arc<Notify>,
    is_served: AtomicBool,
}

/// Lives from a request's headers until its response has been written.
struct Exchange(Arc<Standing>);

/// How many connections leave a descriptor for each of the turns that are `running`.
pub fn capacity(running: usize) -> usize {
    let free = (descriptors() as usize).saturating_sub(SPARE_DESCRIPTORS);
    (free - running.min(free / 2)).max(1)
}

/// Raises the process's limit as far as it may, and returns it.
fn descriptors() -> u64 {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, getrlimit, setrlimit};
        let mut limit = getrlimit(Resource::Nofile);
        let capped = |count: Option<u64>| count.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS);
        let (current, most) = (capped(limit.current), capped(limit.maximum));
        limit.current = Some(most);
        if current < most && setrlimit(Resource::Nofile, limit).is_ok() {
            return most;
        }
        current
    }
    #[cfg(not(unix))]
    WANTED_DESCRIPTORS
}

/// Serves until the sender of `stop` is dropped, and then until every open request is answered.
pub async fn serve(
    mut listener: TcpListener,
    router: Router,
    capacity: usize,
    mut stop: watch::Receiver<()>,
) {
    let places = Arc::new(Semaphore::new(capacity));
    let silent = Arc::new(Silent(Mutex::new([Line::unbounded(), Line::unbounded()])));
    let stop_each = stop.clone();
    let accepting = async {
        for id in 0.. {
            let (stream, _) = Listener::accept(&mut listener).await;
            let place = loop {
                if places.available_permits() == 0 {
                    silent.shed();
                }
                if let Ok(place) = timeout(CROWDED_POLL, places.clone().acquire_owned()).await {
                    break place;
                }
            };
            let standing = Standing::new(id, silent.clone());
            let talk = converse(stream, router.clone(), standing, stop_each.clone());
            tokio::spawn(async move {
                talk.await;
                drop(place);
            });
        }
    };
    tokio::select! {
        () = accepting => {}
        _ = stop.changed() => {}
    }
    drop(listener);
    drop(places.acquire_many(capacity as u32).await);
}

async fn converse(
    stream: TcpStream,
    router: Router,
    standing: Arc<Standing>,
    mut stop: watch::Receiver<()>,
) {
    drop(stream.set_nodelay(true));
    let router = TowerToHyperService::new(router);
    let service = service_fn(|request: Request<Incoming>| {
        let exchange = Exchange(standing.clone());
        let response = router.call(request.map(|body| exchange.receive(body)));
        response.map_ok(|response| response.map(|body| exchange.send(body)))
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service)
    );
    loop {
        tokio::select! {
            // A request that has already arrived saves its connection.
            biased;
            _ = &mut connection => return,
            () = standing.shed.notified() => if !standing.is_served.load(Ordering::Relaxed) {
                return;
            },
            _ = stop.changed() => break,
        }
    }
    connection.as_mut().graceful_shutdown();
    drop(connection.await);
}

impl Silent {
    fn lines(&self) -> MutexGuard<'_, [Line; 2]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remove(&self, id: u64) {
        for line in self.lines().iter_mut() {
            line.pop(&id);
        }
    }

    /// Closes up to half of the longer line. One at a time would not keep up with a flood.
    fn shed(&self) {
        let [fresh, used] = &mut *self.lines();
        let longer = std::cmp::max_by_key(used, fresh, |line| line.len());
        let kept = longer.len() / 2;
        while longer.len() > kept
            && let Some((_, (since, shed))) = longer.peek_lru()
            && since.elapsed() >= CROWDED_TIMEOUT
        {
            shed.notify_one();
            longer.pop_lru();
        }
    }
}

impl Standing {
    fn new(id: u64, silent: Arc<Silent>) -> Arc<Self> {
        let standing = Self {
            id,
            silent,
            shed: Arc::default(),
            is_served: AtomicBool::default(),
        };
        standing.owe_request(false);
        standing.into()
    }

    fn owe_request(&self, has_sent_one: bool) {
        self.is_served.store(false, Ordering::Relaxed);
        self.silent.remove(self.id);
        let entry = (Instant::now(), self.shed.clone());
        self.silent.lines()[usize::from(has_sent_one)].put(self.id, entry);
    }

    fn await_response(&self) {
        self.is_served.store(true, Ordering::Relaxed);
        self.silent.remove(self.id);
    }
}

impl Drop for Standing {
    fn drop(&mut self) {
        self.silent.remove(self.id);
    }
}

impl Exchange {
    /// A request counts only once all of its body is here.
    fn receive(&self, body: Incoming) -> Body {
        let standing = self.0.clone();
        if body.is_end_stream() {
            standing.await_response();
        }
        let end = stream::poll_fn(move |_| {
            standing.await_response();
            Poll::Ready(None)
        });
        Body::from_stream(body.into_data_stream().chain(end))
    }

    /// `body`, which keeps the exchange alive.
    fn send(self, body: Body) -> Body {
        Body::new(body.map_err(move |error| {
            let _alive = &self;
            error
        }))
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.0.owe_request(true);
    }
}
