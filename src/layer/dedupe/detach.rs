//! Servers drop a request's future when the sender hangs up. A handler must not stop halfway.

use std::pin::Pin;

use tokio::runtime::Handle;

use crate::runtime::OnDrop;

/// Polls `run` in place, so the usual request spawns nothing. If dropped before the end, it spawns
/// what `adopt` makes of the rest.
pub(super) fn finish_even_if_dropped<F, A, T>(run: F, adopt: A) -> impl Future<Output = F::Output>
where
    F: Future,
    A: FnOnce(Pin<Box<F>>) -> T,
    T: Future<Output = ()> + Send + 'static,
{
    let mut guard = OnDrop(
        Some((Box::pin(run), adopt)),
        |(rest, adopt): (Pin<Box<F>>, A)| {
            if let Ok(runtime) = Handle::try_current() {
                runtime.spawn(adopt(rest));
            }
        },
    );
    std::future::poll_fn(move |cx| {
        // Taken out while it is polled, so that a future that has finished or panicked is never adopted.
        let (mut run, adopt) = guard.0.take().expect("polled after completion");
        let poll = run.as_mut().poll(cx);
        if poll.is_pending() {
            guard.0 = Some((run, adopt));
        }
        poll
    })
}
